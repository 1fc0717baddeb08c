//! Travel times on a road graph that is read from CSV.

use std::ops::ControlFlow;

use anyhow::Context;
use hashbrown::HashMap;
use hexhail_protocol::{
    Point, Span,
    settings::marketplace::Routing,
    table::{Names, Table},
};
use rstar::{PointDistance, RTree, primitives::GeomWithData};

use super::{
    Estimate, Leg,
    graph::{Edge, Graph, Length},
};
use crate::{place::in_space, recent::Recent};

/// A point further than this from every node is off the map, and gets rough times.
const SNAP_M_MAX: f64 = 1000.0;
/// Points do not snap into a smaller pocket that has no way in or out, such as a one-way stub at
/// the edge of the map, where a car would be stuck.
const POCKET_NODES_MAX: usize = 50;
/// Of all the cached catchments together: about 50 MB.
const CACHED_NODES_MAX: usize = 4_000_000;
const CACHED_SNAPS_MAX: usize = 50_000;
const EDGE_S_MAX: f64 = 86_400.0;

const COLUMNS: [Names; 5] = [
    &["from_lat", "from_latitude"],
    &["from_lng", "from_lon", "from_longitude"],
    &["to_lat", "to_latitude"],
    &["to_lng", "to_lon", "to_longitude"],
    &["seconds"],
];

/// The time to one node from every node that is less than `radius_ms` away.
#[derive(Debug)]
struct Catchment {
    radius_ms: u32,
    ms: HashMap<u32, u32>,
}

/// Where a point joins the graph.
#[derive(Clone, Copy, Debug)]
struct Snap {
    node: u32,
    off_road_m: f64,
}

#[derive(Debug)]
pub struct Roads {
    graph: Graph,
    nodes: RTree<GeomWithData<[f64; 3], u32>>,
    /// The graph never changes, so these need no expiry.
    catchments: Recent<u32, Catchment>,
    /// A waiting trip and a parked car are in round after round.
    snaps: Recent<Point, Option<Snap>>,
}

impl Roads {
    /// Reads one-way edges from the columns `from_lat`, `from_lng`, `to_lat`, `to_lng`, `seconds`.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (mut numbers, mut points) = (HashMap::new(), Vec::new());
        let mut edges = Vec::new();
        for (from, to, seconds) in read_edges(text)? {
            let length =
                Length { ms: (seconds * 1e3).round() as u32, metres: from.distance_m(to) as f32 };
            let [from, to] = [from, to].map(|point| {
                *numbers.entry(point).or_insert_with(|| {
                    points.push(point);
                    points.len() as u32 - 1
                })
            });
            edges.push(Edge { from, to, length });
        }
        let graph = Graph::new(points.len(), edges);
        let sizes = graph.component_sizes();
        let largest = sizes.iter().copied().max().unwrap_or(0);
        let usable = |node: &usize| sizes[*node] > POCKET_NODES_MAX || largest <= POCKET_NODES_MAX;
        let nodes = (0..points.len()).filter(usable);
        let nodes = nodes.map(|node| GeomWithData::new(in_space(points[node]), node as u32));
        let nodes = RTree::bulk_load(nodes.collect());
        Ok(Self {
            graph,
            nodes,
            catchments: Recent::new(CACHED_NODES_MAX),
            snaps: Recent::new(CACHED_SNAPS_MAX),
        })
    }

    fn snap(&mut self, point: Point) -> Option<Snap> {
        if let Some(known) = self.snaps.get(&point) {
            return *known;
        }
        let place = in_space(point);
        let nearest = self.nodes.nearest_neighbor(place)?;
        let snap = Snap { node: nearest.data, off_road_m: nearest.distance_2(&place).sqrt() };
        let snap = (snap.off_road_m <= SNAP_M_MAX).then_some(snap);
        self.snaps.insert(point, snap, 1);
        snap
    }

    /// The quickest route, unless either end is off the map or no road joins them.
    pub fn route(&mut self, from: Point, to: Point, settings: &Routing) -> Option<Estimate> {
        let (start, end) = (self.snap(from)?, self.snap(to)?);
        let Length { ms, metres } = self.graph.search_back(end.node, |node, length| {
            if node == start.node { ControlFlow::Break(length) } else { ControlFlow::Continue(()) }
        })?;
        let off_road_m = off_road_m((from, start), (to, end));
        let distance_m = (f64::from(metres) + off_road_m * settings.detour).round() as u32;
        let time = Span::from_ms(ms.into()) + settings.rough_time(off_road_m);
        Some(Estimate { distance_m, time, routed: true })
    }

    pub(super) fn pickups(&mut self, legs: &[Leg], settings: &Routing) -> Vec<Option<Span>> {
        let mut times = Vec::with_capacity(legs.len());
        for legs in legs.chunk_by(|a, b| (a.to, a.limit) == (b.to, b.limit)) {
            let Some(end) = self.snap(legs[0].to) else {
                times.extend(legs.iter().map(|leg| leg.rough(settings)));
                continue;
            };
            // A hopeless leg is as good as one from off the map, whose rough time is too long.
            let snapped = legs.iter().map(|leg| match leg.is_hopeless(settings) {
                true => None,
                false => self.snap(leg.from),
            });
            let snapped: Vec<_> = snapped.collect();
            let sources = snapped.iter().flatten().map(|start| start.node).collect();
            let catchment = self.catchment(end.node, sources, legs[0].limit);
            times.extend(legs.iter().zip(snapped).map(|(leg, start)| {
                let Some(start) = start else { return leg.rough(settings) };
                let on_road = Span::from_ms((*catchment.ms.get(&start.node)?).into());
                let off_road_m = off_road_m((leg.from, start), (leg.to, end));
                leg.within(on_road + settings.rough_time(off_road_m))
            }));
        }
        times
    }

    /// A catchment of `target` that holds each of `sources` that is within `limit` of it.
    fn catchment(&mut self, target: u32, mut sources: Vec<u32>, limit: Span) -> &Catchment {
        let limit_ms = u32::try_from(limit.ms()).unwrap_or(u32::MAX - 1);
        let known = self.catchments.get(&target);
        let enough = known.is_some_and(|known| {
            known.radius_ms > limit_ms || sources.iter().all(|node| known.ms.contains_key(node))
        });
        if !enough {
            // A waiting trip's reach grows every round: going well past it spares most searches.
            let at_least_ms = known.map_or(0, |known| known.radius_ms.saturating_mul(3) / 2);
            let mut found = Vec::new();
            let radius_ms = self.graph.search_back(target, |node, Length { ms, .. }| {
                if ms > at_least_ms && (ms > limit_ms || sources.is_empty()) {
                    return ControlFlow::Break(ms);
                }
                sources.retain(|source| *source != node);
                found.push((node, ms));
                ControlFlow::Continue(())
            });
            let (radius_ms, weight) = (radius_ms.unwrap_or(u32::MAX), found.len() + 8);
            let catchment = Catchment { radius_ms, ms: found.into_iter().collect() };
            self.catchments.insert(target, catchment, weight);
        }
        self.catchments.get(&target).expect("it was there, or has just been put there")
    }
}

/// The part of a drive that is not on the graph. Two points by one node need not go through it.
fn off_road_m((from, start): (Point, Snap), (to, end): (Point, Snap)) -> f64 {
    if start.node == end.node { from.distance_m(to) } else { start.off_road_m + end.off_road_m }
}

fn read_edges(text: &str) -> anyhow::Result<Vec<(Point, Point, f64)>> {
    let (table, columns) = Table::parse("the road file", text, COLUMNS)?;
    let ranges = [-90.0..=90.0, -180.0..=180.0, -90.0..=90.0, -180.0..=180.0, 0.0..=EDGE_S_MAX];
    let mut values = Vec::new();
    for (column, range) in columns.into_iter().zip(ranges) {
        let cause = format!("must be a number from {} to {}", range.start(), range.end());
        let checked = table.numbers(column)?.into_iter().enumerate().map(|(row, number)| {
            let number = number.filter(|number| range.contains(number));
            number.with_context(|| table.complaint(row, column, &cause))
        });
        values.push(checked.collect::<anyhow::Result<Vec<_>>>()?);
    }
    let edge = |row: usize| {
        let point = |lat: usize| Point::new(values[lat][row], values[lat + 1][row]);
        Ok((point(0)?, point(2)?, values[4][row]))
    };
    (0..values[0].len()).map(edge).collect()
}
