//! A comparison as one HTML page, which needs no other file and runs no script.

use std::fmt::Write;

use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::report::{COLUMNS, LEGEND, Line, MemorySample, Report, Topic, grouped};

const WIDTH: u32 = 960;
const BAR_HEIGHT: u32 = 28;
/// Room for the names, and for the figure after the longest bar.
const MARGINS: (i32, i32) = (330, 100);
const FONT: (&str, u32) = ("sans-serif", 17);
const OURS: RGBColor = RGBColor(0x0b, 0x72, 0x85);
const PEERS: RGBColor = RGBColor(0xad, 0xb5, 0xbd);

const HEAD: &str = r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Hexhail side by side</title>
<style>
body { font: 15px/1.5 sans-serif; color: #212529; max-width: 1040px; margin: 2em auto; padding: 0 1em }
h2 { margin: 2em 0 0 } h2 + p { margin-top: 0; color: #495057 }
svg { max-width: 100%; height: auto } div { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: 13px; margin-top: 1em }
th, td { padding: 3px 8px; text-align: right; border-bottom: 1px solid #dee2e6 }
td:first-child { text-align: left }
</style>
<h1>Hexhail side by side</h1>
"#;

pub fn render(report: &Report) -> Result<String> {
    let mut page = HEAD.to_owned();
    writeln!(page, "<p>{}.</p><p>{}</p>", escape(&report.heading()), escape(LEGEND))?;
    for why in &report.skipped {
        writeln!(page, "<p>Skipped: {}</p>", escape(why))?;
    }
    for (topic, lines) in report.topics() {
        let (caption, plot) = match topic {
            Topic::Soak => ("Resident MB, by the second", memory_plot(&report.soak_memory)?),
            Topic::Memory => ("Resident bytes for a driver; less is better", bars(lines)?),
            _ => ("Operations per server CPU-second; more is better", bars(lines)?),
        };
        writeln!(page, "<h2>{}</h2><p>{caption}</p>{plot}", topic.title())?;
        writeln!(page, "<div><table>{}</table></div>", rows(lines))?;
    }
    Ok(page)
}

/// Leaves out the columns that are empty.
fn rows(lines: &[Line]) -> String {
    let body: Vec<_> = lines.iter().map(Line::cells).collect();
    let row = |tag: &str, cells: &[String]| {
        let used = (0..cells.len()).filter(|&column| body.iter().any(|row| row[column] != "-"));
        let cells = used.map(|column| format!("<{tag}>{}</{tag}>", escape(&cells[column])));
        format!("<tr>{}</tr>\n", String::from_iter(cells))
    };
    row("th", &COLUMNS.map(String::from)) + &String::from_iter(body.iter().map(|it| row("td", it)))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn bars(lines: &[Line]) -> Result<String> {
    let mut svg = String::new();
    let size = (WIDTH, BAR_HEIGHT * lines.len() as u32);
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    let longest = lines.iter().filter_map(Line::measure).fold(f64::MIN_POSITIVE, f64::max);
    let (left, room) = (MARGINS.0, f64::from(WIDTH as i32 - MARGINS.0 - MARGINS.1));
    let text = |side| TextStyle::from(FONT).pos(Pos::new(side, VPos::Center));
    for (line, row) in lines.iter().zip(area.split_evenly((lines.len(), 1))) {
        let right = left + (line.measure().unwrap_or(0.0) / longest * room) as i32;
        let (colour, middle) = (if line.peer { PEERS } else { OURS }, BAR_HEIGHT as i32 / 2);
        row.draw(&Rectangle::new([(left, 4), (right + 1, 2 * middle - 4)], colour.filled()))?;
        row.draw_text(&line.name, &text(HPos::Right), (left - 8, middle))?;
        row.draw_text(&grouped(line.measure()), &text(HPos::Left), (right + 8, middle))?;
    }
    area.present()?;
    drop(area);
    Ok(svg)
}

fn memory_plot(samples: &[MemorySample]) -> Result<String> {
    let points = samples.iter().map(|sample| (sample.at_s, sample.resident_bytes as f64 / 1e6));
    let (last_s, most) = points.clone().fold((0.1, 1.0), |(x, y), it| (it.0.max(x), it.1.max(y)));
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (WIDTH, 260)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(24)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..last_s, 0.0..most * 1.1)?;
    chart.configure_mesh().max_light_lines(0).y_labels(6).label_style(FONT).draw()?;
    chart.draw_series(LineSeries::new(points, OURS.stroke_width(2)))?;
    area.present()?;
    drop(chart);
    drop(area);
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::{super::report::Figures, *};

    #[test]
    fn what_a_peer_calls_itself_stays_text() {
        let name = "<script>&";
        let mut report =
            Report { machine: name.into(), skipped: vec![name.into()], ..Report::default() };
        report.add_peer(Topic::Memory, name, Figures::memory(0.0));
        let page = render(&report).unwrap();
        assert!(!page.contains("<script"));
        assert_eq!(page.matches("&lt;script&gt;&amp;").count(), 4);
    }
}
