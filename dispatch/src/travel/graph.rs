//! A directed graph, and the search for quickest paths to one of its nodes.

use std::{cmp::Reverse, collections::BinaryHeap, ops::ControlFlow};

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    pub length: Length,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Length {
    pub ms: u32,
    pub metres: f32,
}

const UNREACHED: Length = Length { ms: u32::MAX, metres: 0.0 };

#[derive(Debug)]
pub struct Graph {
    /// Sorted by `to`: those into node `n` run from `starts[n]` up to `starts[n + 1]`.
    edges: Vec<Edge>,
    starts: Vec<usize>,
    /// Kept between searches, so that a short search costs nothing for the size of the map.
    best: Vec<Length>,
    touched: Vec<u32>,
    /// Time in the upper half and node in the lower, which compares faster than a pair.
    heap: BinaryHeap<Reverse<u64>>,
}

impl Graph {
    pub fn new(nodes: usize, mut edges: Vec<Edge>) -> Self {
        edges.sort_by_key(|edge| edge.to);
        let starts = (0..=nodes).map(|n| edges.partition_point(|e| (e.to as usize) < n)).collect();
        let best = vec![UNREACHED; nodes];
        Self { edges, starts, best, touched: Vec::new(), heap: BinaryHeap::new() }
    }

    fn edges_into(&self, node: u32) -> std::ops::Range<usize> {
        self.starts[node as usize]..self.starts[node as usize + 1]
    }

    /// Visits the nodes from which `target` can be reached, quickest first, until told to stop.
    pub fn search_back<T>(
        &mut self,
        target: u32,
        mut visit: impl FnMut(u32, Length) -> ControlFlow<T>,
    ) -> Option<T> {
        self.heap.clear();
        self.touched.drain(..).for_each(|node| self.best[node as usize] = UNREACHED);
        self.reach(target, Length::default());
        while let Some(Reverse(key)) = self.heap.pop() {
            let (ms, node) = ((key >> 32) as u32, key as u32);
            let length = self.best[node as usize];
            if ms > length.ms {
                continue;
            }
            if let ControlFlow::Break(result) = visit(node, length) {
                return Some(result);
            }
            for index in self.edges_into(node) {
                let Edge { from, length: Length { ms: more, metres }, .. } = self.edges[index];
                let metres = length.metres + metres;
                self.reach(from, Length { ms: ms.saturating_add(more), metres });
            }
        }
        None
    }

    fn reach(&mut self, node: u32, length: Length) {
        let best = &mut self.best[node as usize];
        if length.ms < best.ms {
            if best.ms == UNREACHED.ms {
                self.touched.push(node);
            }
            *best = length;
            self.heap.push(Reverse(u64::from(length.ms) << 32 | u64::from(node)));
        }
    }

    /// For each node, how many nodes it can both reach and be reached from (Kosaraju's method).
    pub fn component_sizes(&self) -> Vec<usize> {
        let nodes = self.best.len();
        let turned = self.edges.iter().map(|edge| Edge { from: edge.to, to: edge.from, ..*edge });
        let turned = Self::new(nodes, turned.collect());
        let mut seen = vec![false; nodes];
        let order: Vec<_> = (0..nodes as u32).flat_map(|root| self.walk(root, &mut seen)).collect();
        seen.fill(false);
        let mut sizes = vec![0; nodes];
        for &root in order.iter().rev() {
            let component = turned.walk(root, &mut seen);
            component.iter().for_each(|&node| sizes[node as usize] = component.len());
        }
        sizes
    }

    /// The unseen nodes that lead to `root`, in the order in which a depth-first walk leaves them.
    fn walk(&self, root: u32, seen: &mut [bool]) -> Vec<u32> {
        let (mut left, mut path) = (Vec::new(), Vec::new());
        let mut next = Some(root);
        loop {
            if let Some(node) = next.filter(|&node| !seen[node as usize]) {
                seen[node as usize] = true;
                path.push((node, self.edges_into(node)));
            }
            let Some((node, edges)) = path.last_mut() else { return left };
            next = edges.next().map(|index| self.edges[index].from);
            if next.is_none() {
                left.push(*node);
                path.pop();
            }
        }
    }
}
