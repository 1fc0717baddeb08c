use hexhail_protocol::Span;

use super::*;

fn load(file: &str, variables: &[(&str, &str)], sets: &[&str]) -> Result<Config> {
    let dir = tempfile::tempdir()?;
    std::fs::write(dir.path().join("hexhail.toml"), file)?;
    std::fs::write(dir.path().join("city.geojson"), "the area")?;
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    let sets: Vec<_> = sets.iter().map(|set| set.to_string()).collect();
    Config::load(Some(&dir.path().join("hexhail.toml")), variables, &sets, Secrets::All)
}

fn refusal(file: &str, sets: &[&str]) -> String {
    format!("{:#}", load(file, &[], sets).err().expect("it is refused"))
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let file = "\u{feff}[location]\r\nstale_after = '1s'\r\nping_burst = 1\r\nmax_speed_kmh = 1";
    let variables = [
        ("HEXHAIL_LOCATION_STALE_AFTER", "2s"),
        ("HEXHAIL_LOCATION__PING_BURST", "2"),
        ("HEXHAIL_SOMEBODY_ELSES", "x"),
    ];
    let location = load(file, &variables, &["location.stale_after=3s"]).unwrap().settings.location;
    let got = (location.stale_after, location.ping_burst, location.max_speed_kmh);
    assert_eq!(got, (Span::from_secs(3), 2, 1.0));
}

#[test]
fn an_unknown_key_suggests_the_nearest() {
    for typed in
        ["location.stale_afer", "locaton.stale_after", "stale_after", "Location.Stale_After"]
    {
        let expected = format!("unknown setting `{typed}`; did you mean `location.stale_after`?");
        assert_eq!(refusal("", &[&format!("{typed}=1s")]), expected);
    }
    assert!(refusal("[[markets]]\nname = 'a'\nspred = 1", &[]).contains("`markets[0].spread`?"));
    assert!(refusal("[gatway]\nbehind_proxy = true", &[]).contains("`gateway.behind_proxy`?"));
}

#[test]
fn a_syntax_error_gives_its_place_and_never_quotes_the_line() {
    let unquoted = refusal("[payments]\nsecret_key = sk_test_LEAK", &[]);
    assert!(unquoted.contains("line 2, column 14: ") && unquoted.contains("quoted"), "{unquoted}");
    for value in ["sk_test_LEAK", "\"sk_test_LEAK", "'a' sk_test_LEAK", "1LEAK", "[sk_test_LEAK"] {
        let said = refusal(&format!("[payments]\nsecret_key = {value}"), &[]);
        assert!(said.contains("line 2") && !said.contains("LEAK"), "{said}");
    }
}

#[test]
fn a_bad_value_names_its_key() {
    assert!(refusal("", &["location.stale_after=30"]).starts_with("location.stale_after: "));
    assert_eq!(
        refusal("", &["index.resolution=16"]),
        "index.resolution: must be from 0 to 15, not 16"
    );
}

#[test]
fn an_area_is_read_from_beside_the_config_and_markets_are_set_by_name() {
    let file = "[[markets]]\nname = 'porto'\narea_file = 'city.geojson'";
    let market = load(file, &[], &["markets.porto.spread=2"]).unwrap().settings.markets.remove(0);
    assert_eq!((market.area.as_deref(), market.spread), (Some("the area"), Some(2)));
    let settings = load("", &[], &["markets.default.spread=1"]).unwrap().settings;
    assert_eq!(settings.markets[0].spread, Some(1));
}

#[test]
fn the_template_shows_the_real_defaults() {
    let lines = include_str!("template.toml").lines();
    let live =
        lines.map(|line| if line.contains(" = ") { line.trim_start_matches("# ") } else { line });
    let config = load(&live.collect::<Vec<_>>().join("\n"), &[], &[]).unwrap();
    assert_eq!(config.settings, Settings::default());
}

#[test]
fn a_role_reads_only_the_secret_files_that_it_needs() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("hexhail.toml");
    let text =
        "[payments]\nsecret_key_file = 'absent'\n[[markets]]\nname = 'a'\narea_file = 'area'";
    std::fs::write(&file, text).unwrap();
    std::fs::write(dir.path().join("area"), "the area").unwrap();
    let load =
        |secrets| Config::load(Some(&file), [], &["store.database_file=gone".into()], secrets);
    let worker = load(Secrets::NONE).unwrap();
    assert_eq!(worker.settings.markets[0].area.as_deref(), Some("the area"));
    for (section, file) in [(&["payments"], "absent"), (&["store"], "gone")] {
        let refusal = format!("{:#}", load(Secrets::Of(section)).err().unwrap());
        assert!(refusal.contains("cannot read") && refusal.contains(file), "{refusal}");
    }
}

#[test]
fn every_example_config_loads() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("configs");
    let files = std::fs::read_dir(examples).unwrap().map(|entry| entry.unwrap().path());
    let markets =
        files.filter(|file| file.extension().is_some_and(|it| it == "toml")).map(|file| {
            let config = Config::load(Some(&file), [], &[], Secrets::NONE).unwrap();
            check_texts(&config.settings).unwrap();
            config.settings.markets.len()
        });
    let mut markets: Vec<_> = markets.collect();
    markets.sort_unstable();
    assert_eq!(markets, [1, 1, 1, 1, 3]);
}

#[test]
fn only_settings_that_were_given_count_as_overruled() {
    let mut cluster = Settings::default();
    (cluster.location.ping_burst, cluster.location.max_speed_kmh) = (7, 99.0);
    let overruled = load("", &[], &["location.ping_burst=10"]).unwrap().overruled_by(&cluster);
    let (key, from, to) = ("location.ping_burst".into(), "10".into(), "7".into());
    assert_eq!(overruled, [Difference { key, from, to }]);
}
