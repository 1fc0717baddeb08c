//! Draws the runs: riders served and their wait against the fleet, and how the waits are spread.

use plotters::{coord::Shift, prelude::*};

use super::{Policy, Run};

const SIZE: (u32, u32) = (1260, 420);
/// Of each curve of waits.
const POINTS_MAX: usize = 200;
/// Told apart with any kind of colour blindness.
const POLICIES: [(Policy, RGBColor); 2] =
    [(Policy::Batch, RGBColor(0, 114, 178)), (Policy::Nearest, RGBColor(213, 94, 0))];

type Curve = Vec<(f64, f64)>;

/// As SVG.
pub fn draw(runs: &[Run]) -> anyhow::Result<String> {
    let of = |policy| {
        let mut runs: Vec<_> = runs.iter().filter(|run| run.policy == policy).collect();
        runs.sort_by_key(|run| run.fleet);
        runs
    };
    let by_fleet = |value: fn(&Run) -> Option<f64>| {
        let point = move |run: &Run| Some((f64::from(run.fleet), value(run)?));
        POLICIES.map(|(policy, _)| of(policy).into_iter().filter_map(point).collect())
    };
    let middle = runs[runs.len() / 2].fleet;
    let spreads = POLICIES.map(|(policy, _)| {
        of(policy).into_iter().find(|run| run.fleet == middle).map(spread).unwrap_or_default()
    });
    let mut svg = String::new();
    {
        let sheet = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        sheet.fill(&WHITE)?;
        let areas = sheet.split_evenly((1, 3));
        let served = by_fleet(|run| Some(run.served_percent()));
        panel(&areas[0], ["Riders served", "cars", "% of requests"], served)?;
        panel(&areas[1], ["Mean wait", "cars", "seconds"], by_fleet(|run| run.wait_mean_s))?;
        let title = format!("Picked up in time, with {middle} cars");
        panel(&areas[2], [&title, "seconds since the request", "% of requests"], spreads)?;
        sheet.present()?;
    }
    Ok(svg)
}

/// The share of all requests that were picked up within each time.
fn spread(run: &Run) -> Curve {
    let sampled = run.waits_s.iter().zip(1..run.served + 1).rev();
    let sampled = sampled.step_by(run.served / POINTS_MAX + 1);
    sampled.map(|(wait, count)| (*wait, 100.0 * count as f64 / run.requests as f64)).collect()
}

fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    [title, across, up]: [&str; 3],
    curves: [Curve; 2],
) -> anyhow::Result<()> {
    let points = curves.iter().flatten();
    let (right, top) = points.fold((1.0, 1.0), |(right, top), (x, y)| (x.max(right), y.max(top)));
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(15)
        .x_label_area_size(40)
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..right * 1.05, 0.0..top * 1.05)?;
    let whole = |value: &f64| format!("{value:.0}");
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(across).y_desc(up).x_label_formatter(&whole).y_label_formatter(&whole);
    mesh.max_light_lines(0).draw()?;
    for ((policy, colour), curve) in POLICIES.into_iter().zip(curves) {
        if curve.is_empty() {
            continue;
        }
        let dot = if curve.len() < 30 { 3 } else { 0 };
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(curve, style).point_size(dot))?
            .label(policy.name())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::MiddleRight).background_style(WHITE.mix(0.8)).draw()?;
    Ok(())
}
