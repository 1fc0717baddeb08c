//! Gives each fuzz target its seeds, and then seeded mutations of them.
//!
//! `SEED` and `ROUNDS` widen the search. `CORPUS` names a folder to write the seeds to.

mod seeds;
mod targets;

use std::{env, fs, panic::catch_unwind, path::Path};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

/// Separated by spaces.
const NUMBERS: &str = "0 -0 -1 1 90 -90 180 -180 255 256 65536 4294967295 4294967296 253402300800 \
    9223372036854775807 -9223372036854775808 18446744073709551615 1e-320 1e39 1e308 1e999 NaN 9999 \
    0000 null";
const MARKS: &str = "\"\\{}[],;:.=&%+-eTZ/ \t\r\n\0é−\u{a0}\u{feff}🚗";

fn mutate(bytes: &mut Vec<u8>, other: &[u8], random: &mut Xoshiro256PlusPlus) {
    let at = random.random_range(0..=bytes.len());
    let up_to = |length: usize| at..bytes.len().min(at + length);
    let (replaced, new): (_, Vec<u8>) = match random.random_range(0..9) {
        0 => (up_to(1), vec![random.random()]),
        1 => (up_to(random.random_range(1..40)), Vec::new()),
        2 => {
            (up_to(0), bytes[up_to(random.random_range(1..9))].repeat(random.random_range(1..200)))
        }
        3 => (at..bytes.len(), other[random.random_range(0..=other.len())..].to_vec()),
        4 => {
            let mark = *MARKS.chars().collect::<Vec<_>>().choose(random).unwrap();
            (up_to(random.random_range(0..2)), mark.to_string().into())
        }
        // A binary number of any size, where a length may have been.
        5 => (up_to(1), hexhail_protocol::codec::encode(&(u64::MAX >> random.random_range(0..64)))),
        _ => {
            let is_other = |byte: &u8| !byte.is_ascii_digit();
            let start = at + bytes[at..].iter().take_while(|byte| is_other(byte)).count();
            let start = bytes[..start].iter().rposition(is_other).map_or(0, |before| before + 1);
            let in_number = |byte: &&u8| byte.is_ascii_digit() || **byte == b'.';
            let end = start + bytes[start..].iter().take_while(in_number).count();
            let numbers: Vec<_> = NUMBERS.split(' ').collect();
            (start..end, numbers.choose(random).unwrap().as_bytes().into())
        }
    };
    bytes.splice(replaced, new);
}

fn fuzz(target: &str, seeds: &[Vec<u8>], rounds: u64) {
    let number = |name, usual| env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    let (seed, rounds) = (number("SEED", 1), number("ROUNDS", rounds));
    let run = |bytes: &[u8]| {
        catch_unwind(|| targets::run(target, bytes))
            .unwrap_or_else(|_| panic!("SEED={seed}: b\"{}\"", bytes.escape_ascii()))
    };
    for (number, bytes) in seeds.iter().enumerate() {
        assert!(run(bytes), "a seed was refused: {}", bytes.escape_ascii());
        if let Some(corpus) = env::var_os("CORPUS") {
            let folder = Path::new(&corpus).join(target);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(number.to_string()), bytes).unwrap();
        }
    }
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let taken = (0..rounds).filter(|_| {
        let mut bytes = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            mutate(&mut bytes, seeds.choose(&mut random).unwrap(), &mut random);
        }
        run(&bytes)
    });
    let taken = taken.count() as u64;
    assert!((rounds / 50..rounds).contains(&taken), "{taken} of {rounds} mutants were read");
}

macro_rules! fuzz {
    ($($test:ident: $target:ident $rounds:literal,)*) => {$(
        #[test]
        fn $test() {
            fuzz(stringify!($target), &seeds::$target(), $rounds);
        }
    )*};
}

// Unoptimised, making a CSV reader takes milliseconds, so the files get fewer rounds.
fuzz! {
    a_frame_is_refused_or_comes_back_whole: frames 3000,
    a_packed_record_is_refused_or_comes_back_whole: packed 3000,
    a_trackers_fix_reads_the_same_as_a_plain_query: trackers 3000,
    a_ping_in_json_is_sound_or_has_a_reason: pings 3000,
    geojson_is_refused_or_gives_an_area_that_can_be_asked: areas 3000,
    a_stored_record_is_refused_or_comes_back_whole: records 3000,
    a_file_of_fixes_is_refused_or_can_be_played: fixes 150,
    a_file_of_requests_is_refused_or_comes_in_order: requests 150,
    a_file_of_roads_is_read_or_refused_by_name: roads 150,
}
