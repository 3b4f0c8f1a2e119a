//! Flame graphs, laid out by inferno.
//!
//! Only its frames are used. Its script and style expect to have a document to themselves, so
//! `script.js` does the zooming.

use super::{Limits, palette, words::Name};
use crate::pictures::{Node, NodeKey, Stacks, TimeUse, Tree};
use askama::Template;
use inferno::flamegraph::{self, Direction, Options, color};
use rocsys_trace_schema::Nanos;
use std::{collections::HashMap, io};

const FRAME_HEIGHT: usize = 18;
/// The room that inferno leaves for its title.
const TOP_MARGIN: usize = 52;
/// A frame is at least one part in this many of the whole.
const RESOLUTION: Nanos = 2000;
/// The characters that are special in folded stacks, each with a replacement that no name contains.
const STAND_INS: [(char, &str); 3] = [(';', "\u{1}"), (' ', "\u{2}"), ('[', "\u{3}")];

#[derive(Template)]
#[template(path = "flame.html")]
pub(super) struct FlameView {
    title: &'static str,
    note: String,
    is_open: bool,
    height: usize,
    /// SVG that inferno has escaped.
    frames: String,
    legend: Vec<(String, &'static str)>,
}

/// A flame graph for each tree that is more than one level deep. Only the first is unfolded.
pub(super) fn flame_graphs(stacks: &Stacks, limits: Limits) -> io::Result<Vec<FlameView>> {
    let trees = [
        (&stacks.cpu_samples, "CPU time, estimated from samples"),
        (&stacks.real_time_samples, "Real time, estimated from samples"),
        (&stacks.launched, "GPU time, by where it was launched"),
        (&stacks.calls, "Host time, by range and call"),
        (&stacks.waits, "Time off the CPU, by where threads waited"),
    ];
    let mut views = Vec::new();
    for (tree, title) in trees {
        views.extend(FlameView::new(tree, title, views.is_empty(), limits)?);
    }
    Ok(views)
}

impl FlameView {
    fn new(
        tree: &Tree,
        title: &'static str,
        is_open: bool,
        limits: Limits,
    ) -> io::Result<Option<Self>> {
        let mut nodes = tree.heaviest_first();
        let all_count = nodes.len();
        let heaviest_left_out = nodes.get(limits.frames).map_or(0, |node| node.ns);
        nodes.retain(|node| node.ns > heaviest_left_out.max(tree.total_ns / RESOLUTION));
        if nodes.iter().all(|node| node.parent == NodeKey::ROOT) {
            return Ok(None);
        }
        let mut folded = FoldedStacks::default();
        for (node, name) in nodes.iter().zip(Name::all(nodes.iter().map(|it| &*it.name), 100)) {
            let name = if name.short.is_empty() { "(unnamed)".into() } else { name.short };
            folded.children.entry(node.parent).or_default().push((node, encoded(&name)));
        }
        let rest = tree.total_ns.saturating_sub(folded.fold(NodeKey::ROOT, "", 1));
        folded.add_line(&encoded("(too small to show)"), TimeUse::Unknown, rest);
        folded.colours.insert("", colour(TimeUse::Unknown));

        let mut options = Options::default();
        (options.count_name, options.factor) = match tree.total_ns {
            ..10_000_000 => ("ns".into(), 1.0),
            10_000_000..10_000_000_000 => ("us".into(), 1e-3),
            _ => ("ms".into(), 1e-6),
        };
        options.direction = Direction::Inverted;
        options.frame_height = FRAME_HEIGHT;
        options.palette_map = Some(&mut folded.colours);
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, folded.lines.iter().map(String::as_str), &mut svg)?;
        let svg = String::from_utf8(svg).map_err(io::Error::other)?;
        let frames = svg.find("<g>").zip(svg.rfind("</g>"));
        let (first, last) =
            frames.ok_or_else(|| io::Error::other("a flame graph has no frames"))?;
        let frames = svg[first..last + "</g>".len()].to_owned();

        let mut note =
            "All that is recorded, with all ranks and threads added up. Each box is inside the \
                        one above it, and its width is its time."
                .to_owned();
        if nodes.len() < all_count {
            note += " The narrowest boxes are left out.";
        }
        if tree.is_pruned {
            note += " The run has too many stacks to count each, so boxes can be too narrow.";
        }
        let uses = nodes.iter().map(|node| node.time_use).filter(|&it| it != TimeUse::Unknown);
        Ok(Some(Self {
            title,
            note,
            is_open,
            height: (folded.depth + 1) * FRAME_HEIGHT,
            frames: STAND_INS
                .iter()
                .fold(frames, |it, (real, stand_in)| it.replace(stand_in, &real.to_string())),
            legend: palette::legend(uses),
        }))
    }
}

fn encoded(name: &str) -> String {
    // inferno trims its lines.
    let name = name.replace(char::is_whitespace, " ");
    STAND_INS.iter().fold(name, |name, &(real, stand_in)| name.replace(real, stand_in))
}

fn colour(time_use: TimeUse) -> color::Color {
    palette::colour(time_use).into()
}

/// Writes a tree as folded stacks.
#[derive(Default)]
struct FoldedStacks<'a> {
    children: HashMap<NodeKey, Vec<(&'a Node, String)>>,
    lines: Vec<String>,
    colours: color::PaletteMap,
    depth: usize,
}

impl FoldedStacks<'_> {
    /// Gives the time of the children of `parent`.
    fn fold(&mut self, parent: NodeKey, path: &str, depth: usize) -> Nanos {
        let mut total: Nanos = 0;
        for (node, name) in self.children.remove(&parent).unwrap_or_default() {
            let path = if path.is_empty() { name } else { format!("{path};{name}") };
            let in_children = self.fold(node.key, &path, depth + 1);
            self.add_line(&path, node.time_use, node.ns.saturating_sub(in_children));
            self.depth = self.depth.max(depth);
            total = total.saturating_add(node.ns.max(in_children));
        }
        total
    }

    fn add_line(&mut self, path: &str, time_use: TimeUse, own_ns: Nanos) {
        self.colours.insert(path.rsplit(';').next().unwrap_or(path), colour(time_use));
        if own_ns > 0 {
            // inferno adds the lines up, and the times of a damaged recording can be of any size.
            self.lines.push(format!("{path} {}", own_ns.min(Nanos::MAX >> 12)));
        }
    }
}
