//! Travel times on a road graph that is read from CSV.

use std::ops::ControlFlow;

use hashbrown::HashMap;
use hexhail_protocol::{Point, Span, settings::marketplace::Routing};
use rstar::{PointDistance, RTree, primitives::GeomWithData};

use super::{
    Estimate, Leg,
    graph::{Edge, Graph, Length},
};
use crate::{in_space, recent::Recent};

/// A point further than this from every node is off the map, and gets rough times.
const SNAP_M_MAX: f64 = 1000.0;
/// Points do not snap into a smaller pocket that has no way in or out, such as a one-way stub at
/// the edge of the map, where a car would be stuck.
const POCKET_NODES_MAX: usize = 50;
/// Of all the cached catchments together: about 50 MB.
const CACHED_NODES_MAX: usize = 4_000_000;
const EDGE_S_MAX: f64 = 86_400.0;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct BadRoads(String);

/// The time to one node from every node that is less than `radius_ms` away.
#[derive(Debug)]
struct Catchment {
    radius_ms: u32,
    ms: HashMap<u32, u32>,
}

/// Where a point joins the graph.
#[derive(Clone, Copy)]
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
}

impl Roads {
    /// Reads one-way edges from the columns `from_lat`, `from_lng`, `to_lat`, `to_lng`, `seconds`.
    pub fn parse(text: &str) -> Result<Self, BadRoads> {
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
        let Some(&largest) = sizes.iter().max() else {
            return Err(BadRoads("there are no roads under the header".into()));
        };
        let usable = |node: &usize| sizes[*node] > POCKET_NODES_MAX || largest <= POCKET_NODES_MAX;
        let nodes = (0..points.len()).filter(usable);
        let nodes = nodes.map(|node| GeomWithData::new(in_space(points[node]), node as u32));
        let nodes = RTree::bulk_load(nodes.collect());
        Ok(Self { graph, nodes, catchments: Recent::new(CACHED_NODES_MAX) })
    }

    fn snap(&self, point: Point) -> Option<Snap> {
        let place = in_space(point);
        let nearest = self.nodes.nearest_neighbor(&place)?;
        let snap = Snap { node: nearest.data, off_road_m: nearest.distance_2(&place).sqrt() };
        (snap.off_road_m <= SNAP_M_MAX).then_some(snap)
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
        let mut starts = HashMap::new();
        let mut times = Vec::with_capacity(legs.len());
        for legs in legs.chunk_by(|a, b| (a.to, a.limit) == (b.to, b.limit)) {
            let Some(end) = self.snap(legs[0].to) else {
                times.extend(legs.iter().map(|leg| leg.rough(settings)));
                continue;
            };
            // A hopeless leg is as good as one from off the map, whose rough time is too long.
            let snapped = legs.iter().map(|leg| match leg.is_hopeless(settings) {
                true => None,
                false => *starts.entry(leg.from).or_insert_with(|| self.snap(leg.from)),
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

fn read_edges(text: &str) -> Result<Vec<(Point, Point, f64)>, BadRoads> {
    #[derive(serde::Deserialize)]
    struct Row {
        from_lat: f64,
        from_lng: f64,
        to_lat: f64,
        to_lng: f64,
        seconds: f64,
    }
    let bad = |cause: &dyn std::fmt::Display| BadRoads(cause.to_string());
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize().map(|row| {
        let row: Row = row.map_err(|cause| bad(&cause))?;
        let from = Point::new(row.from_lat, row.from_lng).map_err(|cause| bad(&cause))?;
        let to = Point::new(row.to_lat, row.to_lng).map_err(|cause| bad(&cause))?;
        let valid = (0.0..=EDGE_S_MAX).contains(&row.seconds);
        valid.then_some((from, to, row.seconds)).ok_or(bad(&"seconds must be from 0 to 86400"))
    });
    rows.collect()
}
