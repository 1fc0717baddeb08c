//! Reads a CSV file as people save it: any common separator, decimal commas, title rows, empty
//! rows, and columns under their usual names in any order and letter case.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use jiff::{civil::DateTime, tz::TimeZone};

use crate::Timestamp;

const FILE_BYTES_MAX: u64 = 1 << 30;
/// How far down the header may be.
const TITLE_ROWS_MAX: usize = 50;

/// The names that a column goes by, the best first. Case, spaces and punctuation do not count, nor
/// does a unit in brackets.
pub type Names = &'static [&'static str];

/// A column of one [`Table`].
#[derive(Clone, Copy, Debug)]
pub struct Column(usize);

pub struct Table {
    name: String,
    header: StringRecord,
    rows: Vec<StringRecord>,
}

impl Table {
    /// Reads the rows below the first one that names every `wanted` column.
    pub fn open<const N: usize>(path: &Path, wanted: [Names; N]) -> Result<(Self, [Column; N])> {
        let name = path.display().to_string();
        let bytes = std::fs::metadata(path).with_context(|| format!("cannot read {name}"))?.len();
        ensure!(bytes <= FILE_BYTES_MAX, "{name} is larger than {} GiB", FILE_BYTES_MAX >> 30);
        let text = std::fs::read_to_string(path);
        Self::parse(&name, &text.with_context(|| format!("cannot read {name} as UTF-8"))?, wanted)
    }

    /// The same for text, which messages call `name`.
    pub fn parse<const N: usize>(
        name: &str,
        text: &str,
        wanted: [Names; N],
    ) -> Result<(Self, [Column; N])> {
        let mut closest = [None; N];
        for separator in *b",;\t|" {
            let mut reader = csv::ReaderBuilder::new();
            reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
            let mut records = reader.from_reader(text.as_bytes()).into_records();
            for _ in 0..TITLE_ROWS_MAX {
                let Some(header) = records.next().transpose()? else { break };
                let found = wanted.map(|names| find(&header, names));
                if let Ok(columns) = found.iter().flatten().copied().collect::<Vec<_>>().try_into()
                {
                    let mut rows = records.collect::<Result<Vec<_>, _>>()?;
                    rows.retain(|row| *row != header && row.iter().any(|cell| !cell.is_empty()));
                    let table = Self { name: name.to_owned(), header, rows };
                    return table.check_shape().map(|()| (table, columns));
                }
                if found.iter().flatten().count() > closest.iter().flatten().count() {
                    closest = found;
                }
            }
        }
        let missing = wanted.iter().zip(closest).filter(|(_, found)| found.is_none());
        let missing: Vec<_> = missing.map(|(names, _)| names.join(" or ")).collect();
        bail!("{name} needs a header row with a column named {}", missing.join("; and one named "))
    }

    fn check_shape(&self) -> Result<()> {
        ensure!(!self.rows.is_empty(), "{} has a header and no rows", self.name);
        let overflows =
            |row: &StringRecord| row.iter().skip(self.header.len()).any(|c| !c.is_empty());
        match self.rows.iter().position(overflows) {
            None => Ok(()),
            Some(row) => bail!(
                "{} has more cells than the header: quote any value that holds the separator, \
                 such as a decimal comma",
                self.place(row)
            ),
        }
    }

    /// A column that the file need not have.
    pub fn column(&self, names: Names) -> Option<Column> {
        find(&self.header, names)
    }

    /// One for each row, as are the results of [`Self::numbers`] and [`Self::times`].
    pub fn texts(&self, column: Column) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| row.get(column.0).unwrap_or_default())
    }

    /// `None` stands for a cell that is not a number.
    pub fn numbers(&self, column: Column) -> Result<Vec<Option<f64>>> {
        let cells = || self.texts(column);
        let decimal = |mark| cells().any(|cell| decimal_mark(cell) == Some(mark));
        let commas = || self.rows.iter().flatten().any(|cell| decimal_mark(cell) == Some(','));
        // What a lone mark before three digits is, the rest of the column says.
        let (mark, doubtful) = match (decimal('.'), decimal(',')) {
            (true, _) => ('.', None),
            (false, true) => (',', None),
            (false, false) => ('.', Some(if commas() { &['.', ','][..] } else { &[','][..] })),
        };
        let unclear = |cell: &str| {
            let lone = doubtful.is_some_and(|marks| cell.matches(marks).count() == 1);
            lone && number(cell, '.').is_some()
        };
        if let Some(row) = cells().position(unclear) {
            let cause = "may have decimals or thousands: save it without separators of thousands, \
                         and with a decimal point";
            bail!(self.complaint(row, column, cause));
        }
        Ok(cells().map(|cell| number(cell, decimal_mark(cell).unwrap_or(mark))).collect())
    }

    /// Dates with a time of day, in UTC unless they say otherwise, or seconds or milliseconds from
    /// any start. `None` stands for a cell that is none of these.
    pub fn times(&self, column: Column) -> Result<Vec<Option<Timestamp>>> {
        let numbers = self.numbers(column)?;
        // A spreadsheet counts days from 1899, and needs five decimals for a second.
        let is_day = |days: &f64| (25_569.0..73_050.0).contains(days);
        let is_fine = |days: &f64| (days * 1e3 - (days * 1e3).round()).abs() > 1e-3;
        let serial = numbers.iter().flatten().all(is_day) && numbers.iter().flatten().any(is_fine);
        let count = |n: f64| if serial { ((n - 25_569.0) * 86_400.0).round() } else { n };
        let read = |day_first| -> Vec<_> {
            let time = |(cell, number): (&str, &Option<f64>)| match number {
                Some(number) => Timestamp::from_epoch(count(*number)).ok(),
                None => date(cell, day_first),
            };
            self.texts(column).zip(&numbers).map(time).collect()
        };
        let (day_first, month_first) = (read(true), read(false));
        let Some(row) = day_first.iter().zip(&month_first).position(|(a, b)| a != b) else {
            return Ok(day_first);
        };
        let covers = |a: &[Option<_>], b: &[Option<_>]| {
            a.iter().zip(b).all(|(a, b)| a.is_some() || b.is_none())
        };
        match (covers(&day_first, &month_first), covers(&month_first, &day_first)) {
            (true, false) => Ok(day_first),
            (false, true) => Ok(month_first),
            _ => {
                let cause = "may have the day or the month first: write dates as 2024-01-31";
                bail!(self.complaint(row, column, cause))
            }
        }
    }

    /// A message that names a cell's file, line, column and value, followed by `cause`.
    pub fn complaint(&self, row: usize, column: Column, cause: &str) -> String {
        let value: String = self.rows[row].get(column.0).unwrap_or("").chars().take(40).collect();
        format!("{}: {} {value:?} {cause}", self.place(row), self.header[column.0].escape_debug())
    }

    fn place(&self, row: usize) -> String {
        format!("{}, line {}", self.name, self.rows[row].position().map_or(0, |at| at.line()))
    }
}

fn find(header: &StringRecord, names: Names) -> Option<Column> {
    let plain = |text: &str| -> String {
        let name = text.split(['(', '[']).next().unwrap_or_default();
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
    };
    let position = |name: &&str| header.iter().position(|cell| plain(cell) == plain(name));
    names.iter().find_map(position).map(Column)
}

/// The mark that can only be this number's decimal one.
fn decimal_mark(cell: &str) -> Option<char> {
    let (whole, decimals) = cell.rsplit_once(['.', ','])?;
    let mark = char::from(cell.as_bytes()[whole.len()]);
    let digits = whole.trim_start_matches(['-', '+', '−']);
    let grouped = decimals.len() == 3 && (1..=3).contains(&digits.len()) && digits != "0";
    (!grouped && !whole.contains(mark) && number(cell, mark).is_some()).then_some(mark)
}

fn number(cell: &str, decimal_mark: char) -> Option<f64> {
    if decimal_mark == '.'
        && let Ok(plain) = cell.parse::<f64>()
    {
        return plain.is_finite().then_some(plain);
    }
    let cell = cell.trim_start_matches('\'').trim_end_matches('°').replace('−', "-");
    let (whole, decimals) = cell.split_once(decimal_mark).unwrap_or((&cell, "0"));
    let groups: Vec<_> = whole.split([',', '.', '\'', '’', ' ', '\u{a0}', '\u{202f}']).collect();
    let regular = !cell.is_empty() && groups[1..].iter().all(|group| group.len() == 3);
    let parsed = format!("{}.{decimals}", groups.concat()).parse::<f64>().ok();
    parsed.filter(|number| regular && number.is_finite())
}

fn date(cell: &str, day_first: bool) -> Option<Timestamp> {
    if let Ok(exact) = cell.parse::<jiff::Timestamp>() {
        return Some(Timestamp::from_ms(exact.as_millisecond()));
    }
    let cell = cell.trim_end_matches("UTC").trim_end_matches("GMT").trim_end_matches('Z').trim();
    let in_utc = |civil: DateTime| {
        Some(Timestamp::from_ms(TimeZone::UTC.to_timestamp(civil).ok()?.as_millisecond()))
    };
    let colon = cell.find(':')?;
    if let Ok(civil) = cell.parse() {
        return in_utc(civil);
    }
    let (day, time) = cell.split_at(cell[..colon].rfind([' ', 'T'])?);
    let time = time[1..].replace([' ', '\u{a0}', '\u{202f}'], "").replace(',', ".");
    let time = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"]
        .iter()
        .find_map(|format| jiff::civil::Time::strptime(format, &time).ok())?;
    // Dots are only ever written day first.
    let numeric = if day_first || day.contains('.') { "%d %m" } else { "%m %d" };
    let parts: Vec<_> = day.split(['/', '-', '.', ',', ' ']).filter(|p| !p.is_empty()).collect();
    let year = if parts.last()?.len() == 4 { "%Y" } else { "%y" };
    let formats = match parts[0].len() == 4 && parts[0].parse::<u16>().is_ok() {
        true => vec!["%Y %m %d".to_owned()],
        false => {
            [numeric, "%d %b", "%d %B", "%b %d", "%B %d"].map(|f| format!("{f} {year}")).into()
        }
    };
    let read = |format| jiff::civil::Date::strptime(format, parts.join(" ")).ok();
    in_utc(formats.iter().find_map(read)?.to_datetime(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    const COLUMNS: [Names; 2] = [&["time", "timestamp"], &["lat", "latitude"]];

    fn read(text: &str) -> Result<Vec<(String, f64)>> {
        let (table, [time, lat]) = Table::parse("f.csv", text, COLUMNS)?;
        let rows = table.times(time)?.into_iter().zip(table.numbers(lat)?);
        Ok(rows.map(|(time, lat)| (time.unwrap().to_string(), lat.unwrap())).collect())
    }

    #[test]
    fn however_a_file_was_saved_it_reads_the_same() {
        for text in [
            "time,lat\n2014-08-14T16:02:23Z,41.1796\n",
            "\u{feff}Latitude (deg);TIMESTAMP\r\n41,1796;14.08.2014 16:02:23\r\n;\r\n",
            "Fixes, August\n\nTime\tLat\n\n8/14/2014 4:02:23 PM\t41.1796\n",
            "time|lat|note\n14/08/14 16:02:23 | 41.1796\n",
            "time,lat\n\"Aug 14, 2014 16:02:23\",\"41,1796\"\n",
            "time,lat\n2014/08/14 16:02:23 UTC,41.1796,\n",
            "time,lat\n2014-08-14 17:02:23+01:00,41.1796\n",
            "time,lat\n1408032143000,41.1796\n",
            "time,lat\n\"1,408,032,143\",41.1796\n",
            "time,lat\n41865.668321759,41.1796\n",
        ] {
            assert_eq!(
                read(text).unwrap(),
                [("2014-08-14T16:02:23.000Z".into(), 41.1796)],
                "{text}"
            );
        }
    }

    #[test]
    fn one_clear_cell_settles_its_column() {
        let rows = read("time;lat\n01/02/2024 10:00;41,179\n13/02/2024 10:00;41,18\n").unwrap();
        assert_eq!(rows[0], ("2024-02-01T10:00:00.000Z".into(), 41.179));
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_place_and_cause() {
        for (text, message) in [
            (
                "time,lat\n01/02/2024 10:00,1\n",
                "line 2: time \"01/02/2024 10:00\" may have the day",
            ),
            ("time;lat\n7;1\n1,234;1\n", "line 3: time \"1,234\" may have decimals or thousands"),
            ("time,lat\n7,41,1796\n", "line 2 has more cells than the header"),
            ("time,height\n7,1\n", "a column named lat or latitude"),
            ("time,lat\n", "no rows"),
        ] {
            let refusal = read(text).unwrap_err().to_string();
            assert!(refusal.contains(message), "{refusal}");
        }
    }
}
