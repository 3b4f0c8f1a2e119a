//! Draws the roofline as SVG, on log-log axes.

use std::fmt::{self, Display, Write};

use rocsys_report::text::{printable, truncate};

use super::{Ceiling, Kernel, Roofline, is_positive, rounded};
use crate::metrics::architecture::{INTENSITY_LEVELS, WorkKind};

const WIDTH: f64 = 1120.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = 850.0;
const TOP: f64 = 56.0;
const BOTTOM: f64 = 596.0;
const LINE_HEIGHT: f64 = 17.0;
const INK: &str = "#222";
const ALARM: &str = "#d00000";

/// Which ceilings and points the picture has. An empty list means all.
#[derive(Debug, Default)]
pub struct Drawn {
    /// Formats of floating-point numbers, as ceilings' labels end: `F32` or `BF16`.
    pub formats: Vec<&'static str>,
    /// `HBM`, `L2`, `L1` or `LDS`.
    pub memory_levels: Vec<&'static str>,
}

impl Drawn {
    fn has_level(&self, level: &str) -> bool {
        self.memory_levels.is_empty() || self.memory_levels.contains(&level)
    }

    fn has(&self, ceiling: &Ceiling) -> bool {
        let label = &ceiling.rate.label;
        match ceiling.rate.kind {
            WorkKind::Bytes => self.has_level(label),
            _ => {
                self.formats.is_empty() || label.split(' ').any(|word| self.formats.contains(&word))
            }
        }
    }
}

/// The colour and marker of a memory level. The colours stay apart for colour-blind readers.
fn level_style(level: &str) -> (&'static str, &'static str) {
    match level {
        "HBM" => ("#0072b2", "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0"),
        "L2" => ("#b87700", "m-5-5h10v10h-10z"),
        "L1" => ("#00875f", "m0-5.5l5 9h-10z"),
        _ => ("#b0558a", ""),
    }
}

/// Whole decades, mapped to pixels.
struct Axis {
    decades: (i32, i32),
    pixels: (f64, f64),
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> Self {
        let logs: Vec<f64> = values.filter(|&value| is_positive(value)).map(f64::log10).collect();
        let low = logs.iter().copied().reduce(f64::min).unwrap_or(0.0) - 0.1;
        let high = logs.iter().copied().reduce(f64::max).unwrap_or(1.0) + 0.1;
        Self { decades: (low.floor() as i32, high.ceil() as i32), pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let ((low, high), (from, to)) = (self.decades, self.pixels);
        from + (to - from) * (value.log10() - f64::from(low)) / f64::from(high - low)
    }

    fn limits(&self) -> (f64, f64) {
        (10f64.powi(self.decades.0), 10f64.powi(self.decades.1))
    }

    /// Each grid line's pixel, with a label for those that begin a decade.
    fn grid(&self) -> impl Iterator<Item = (f64, Option<String>)> {
        let (low, high) = self.decades;
        (low..=high).flat_map(move |decade| {
            (1..if decade < high { 10 } else { 2 }).map(move |step| {
                let value = f64::from(step) * 10f64.powi(decade);
                let label = match decade {
                    -4..=6 => format!("{value:.*}", (-decade).max(0) as usize),
                    _ => format!("1e{decade}"),
                };
                (self.at(value), (step == 1).then_some(label))
            })
        })
    }
}

/// A kernel that did floating-point work, and its intensity at each level that it moved bytes at.
struct Plotted<'a> {
    kernel: &'a Kernel,
    performance: f64,
    intensities: Vec<(&'a Ceiling, f64)>,
}

struct Picture<'a> {
    roofline: &'a Roofline,
    plotted: Vec<Plotted<'a>>,
    slopes: Vec<&'a Ceiling>,
    /// Highest first.
    flats: Vec<&'a Ceiling>,
    x: Axis,
    y: Axis,
    named: usize,
    chosen: &'a Drawn,
}

impl Roofline {
    /// The picture, in which the `named` longest kernels are numbered and listed.
    pub(crate) fn svg(&self, named: usize, chosen: &Drawn) -> String {
        let plotted: Vec<Plotted> =
            self.kernels.iter().filter_map(|k| self.plot(k, chosen)).collect();
        let any_measured = self.ceilings.iter().any(|ceiling| ceiling.is_measured);
        let drawn = |kind| -> Vec<&Ceiling> {
            let is_drawn = |&(position, ceiling): &(usize, &Ceiling)| {
                let is_used = plotted.iter().any(|point| point.kernel.rates[position] > 0.0);
                let is_named = kind == WorkKind::FloatingPoint && !chosen.formats.is_empty();
                let matters = ceiling.is_measured || is_used || is_named || !any_measured;
                ceiling.rate.kind == kind
                    && is_positive(ceiling.value)
                    && matters
                    && chosen.has(ceiling)
            };
            let mut all: Vec<_> =
                self.ceilings.iter().enumerate().filter(is_drawn).map(|c| c.1).collect();
            all.sort_by(|a, b| b.value.total_cmp(&a.value));
            all
        };
        let (slopes, flats) = (drawn(WorkKind::Bytes), drawn(WorkKind::FloatingPoint));
        let ridges =
            flats.iter().flat_map(|flat| slopes.iter().map(|slope| flat.value / slope.value));
        let intensities = plotted.iter().flat_map(|point| point.intensities.iter().map(|i| i.1));
        // The margin to the left of the ridges leaves room for the slopes' labels.
        let ridges = ridges.flat_map(|ridge| [ridge / 20.0, ridge * 2.0]);
        let x = Axis::covering(ridges.chain(intensities).chain([0.1, 10.0]), (LEFT, RIGHT));
        let starts = slopes.iter().map(|slope| slope.value * x.limits().0);
        let ends =
            slopes.iter().filter(|_| flats.is_empty()).map(|slope| slope.value * x.limits().1);
        let heights =
            flats.iter().map(|flat| flat.value).chain(plotted.iter().map(|p| p.performance));
        let y = Axis::covering(heights.chain(starts).chain(ends), (BOTTOM, TOP));
        Picture { roofline: self, plotted, slopes, flats, x, y, named, chosen }.to_string()
    }

    fn plot<'a>(&'a self, kernel: &'a Kernel, chosen: &Drawn) -> Option<Plotted<'a>> {
        let performance = self.performance(kernel);
        let pairs = self.ceilings.iter().zip(&kernel.rates);
        let levels = pairs.filter(|(ceiling, _)| INTENSITY_LEVELS.contains(&&*ceiling.rate.label));
        let levels = levels.filter(|(ceiling, _)| chosen.has(ceiling));
        let intensities = levels.map(|(ceiling, rate)| (ceiling, performance / rate));
        let intensities: Vec<_> = intensities.filter(|&(_, value)| is_positive(value)).collect();
        (!intensities.is_empty()).then_some(Plotted { kernel, performance, intensities })
    }
}

fn escaped(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "?");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn text(out: &mut impl Write, (x, y): (f64, f64), attributes: &str, content: &str) -> fmt::Result {
    writeln!(out, r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{}</text>"#, escaped(content))
}

fn line(
    out: &mut impl Write,
    from: (f64, f64),
    to: (f64, f64),
    colour: &str,
    extra: &str,
) -> fmt::Result {
    let ((x1, y1), (x2, y2)) = (from, to);
    writeln!(out, r#"<path d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}" stroke="{colour}" {extra}/>"#)
}

fn marker(out: &mut impl Write, (x, y): (f64, f64), level: &str, tip: &str) -> fmt::Result {
    let (colour, shape) = level_style(level);
    let paint = format!(r#"fill="{colour}" fill-opacity="0.75" stroke="white" stroke-width="0.6""#);
    writeln!(
        out,
        r#"<path d="M{x:.1} {y:.1}{shape}" {paint}><title>{}</title></path>"#,
        escaped(tip)
    )
}

fn ring(out: &mut impl Write, (x, y): (f64, f64)) -> fmt::Result {
    writeln!(
        out,
        r#"<circle cx="{x:.1}" cy="{y:.1}" r="8" fill="none" stroke="{ALARM}" stroke-width="1.3"/>"#
    )
}

fn ceiling_stroke(ceiling: &Ceiling) -> &'static str {
    if ceiling.is_measured {
        r#"stroke-width="1.6""#
    } else {
        r#"stroke-width="1.6" stroke-dasharray="7 4""#
    }
}

impl Display for Picture<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let captions = self.captions();
        let height = BOTTOM + 112.0 + LINE_HEIGHT * captions.len() as f64;
        writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{INK}">"#
        )?;
        writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        text(out, (LEFT, 34.0), r#"font-size="16""#, &truncate(&self.roofline.title, 115))?;
        self.axes(out)?;
        self.ceilings(out)?;
        self.points(out)?;
        self.numbers(out)?;
        let mut at = (LEFT + 5.0, BOTTOM + 68.0);
        for level in INTENSITY_LEVELS.into_iter().filter(|level| self.chosen.has_level(level)) {
            marker(out, at, level, level)?;
            text(out, (at.0 + 12.0, at.1 + 4.0), "", &format!("per byte of {level}"))?;
            at.0 += 150.0;
        }
        ring(out, at)?;
        text(out, (at.0 + 14.0, at.1 + 4.0), "", "above a ceiling")?;
        for (row, caption) in (0..).zip(&captions) {
            text(out, (LEFT, BOTTOM + 102.0 + LINE_HEIGHT * f64::from(row)), "", caption)?;
        }
        writeln!(out, "</svg>")
    }
}

impl Picture<'_> {
    fn axes(&self, out: &mut impl Write) -> fmt::Result {
        let shade = |label: &Option<String>| if label.is_some() { "#ccc" } else { "#f0f0f0" };
        for (x, label) in self.x.grid() {
            line(out, (x, TOP), (x, BOTTOM), shade(&label), "")?;
            label
                .map_or(Ok(()), |l| text(out, (x, BOTTOM + 18.0), r#"text-anchor="middle""#, &l))?;
        }
        for (y, label) in self.y.grid() {
            line(out, (LEFT, y), (RIGHT, y), shade(&label), "")?;
            label
                .map_or(Ok(()), |l| text(out, (LEFT - 6.0, y + 4.0), r#"text-anchor="end""#, &l))?;
        }
        let centred = r#"text-anchor="middle" font-size="13""#;
        text(
            out,
            ((LEFT + RIGHT) / 2.0, BOTTOM + 42.0),
            centred,
            "Arithmetic intensity (FLOPs/byte)",
        )?;
        let upright = format!(r#"{centred} transform="rotate(-90)""#);
        text(out, (-(TOP + BOTTOM) / 2.0, 20.0), &upright, "Performance (GFLOP/s)")
    }

    fn ceilings(&self, out: &mut impl Write) -> fmt::Result {
        let (least, most) = self.x.limits();
        let point =
            |intensity: f64, performance: f64| (self.x.at(intensity), self.y.at(performance));
        let (mut previous_start, mut offset) = (f64::NEG_INFINITY, 0.0);
        for slope in &self.slopes {
            let end = self.flats.first().map_or(most, |highest| highest.value / slope.value);
            let (from, to) = (point(least, least * slope.value), point(end, end * slope.value));
            let colour = level_style(&slope.rate.label).0;
            line(out, from, to, colour, ceiling_stroke(slope))?;
            // The label of a slope that lies close under another moves along it.
            offset = if from.1 - previous_start < LINE_HEIGHT { offset + 185.0 } else { 12.0 };
            previous_start = from.1;
            let angle = (to.1 - from.1).atan2(to.0 - from.0).to_degrees();
            let place = format!("translate({:.1} {:.1}) rotate({angle:.1})", from.0, from.1);
            let label = format!("{} {}", slope.rate.label, slope.amount());
            text(out, (offset, -4.0), &format!(r#"fill="{colour}" transform="{place}""#), &label)?;
        }
        let mut label_y = f64::NEG_INFINITY;
        for flat in &self.flats {
            let start = self.slopes.first().map_or(least, |steepest| flat.value / steepest.value);
            let (from, to) = (point(start, flat.value), point(most, flat.value));
            line(out, from, to, "#444", ceiling_stroke(flat))?;
            label_y = to.1.max(label_y + 14.0);
            line(out, to, (RIGHT + 14.0, label_y), "#888", "")?;
            let label = format!("{} {}", flat.rate.label, flat.amount());
            text(out, (RIGHT + 17.0, label_y + 4.0), r#"font-size="11.5""#, &label)?;
        }
        Ok(())
    }

    fn points(&self, out: &mut impl Write) -> fmt::Result {
        // The longest kernels come last, and so lie on top.
        for Plotted { kernel, performance, intensities } in self.plotted.iter().rev() {
            let bound = self.roofline.bound(kernel).filter(|_| self.roofline.is_above(kernel));
            for &(ceiling, intensity) in intensities.iter().rev() {
                let (level, at) =
                    (&ceiling.rate.label, (self.x.at(intensity), self.y.at(*performance)));
                let tip = format!(
                    "{}: {}; {} FLOPs per byte of {level}, {} GFLOP/s",
                    kernel.rank,
                    truncate(&kernel.name, 200),
                    rounded(intensity),
                    rounded(*performance)
                );
                marker(out, at, level, &tip)?;
                // A ceiling that has no point of its own flags all of the kernel's points.
                let is_elsewhere = |above: &Ceiling| {
                    above.rate.label != *level && INTENSITY_LEVELS.contains(&&*above.rate.label)
                };
                if bound.is_some_and(|(above, _)| !is_elsewhere(above)) {
                    ring(out, at)?;
                }
            }
        }
        Ok(())
    }

    /// Joins each named kernel's points, and puts its number where no other number is.
    fn numbers(&self, out: &mut impl Write) -> fmt::Result {
        let mut taken: Vec<(f64, f64)> = Vec::new();
        for point in self.plotted.iter().take(self.named) {
            let xs = || point.intensities.iter().map(|&(_, intensity)| self.x.at(intensity));
            let y = self.y.at(point.performance);
            let (left, right) = (xs().fold(RIGHT, f64::min), xs().fold(LEFT, f64::max));
            line(out, (left, y), (right, y), "#888", r#"stroke-width="0.6""#)?;
            let is_free = |at: &(f64, f64)| {
                taken
                    .iter()
                    .all(|other| (at.0 - other.0).abs() > 20.0 || (at.1 - other.1).abs() > 12.0)
            };
            let mut places = (0..12).map(|step| (right + 10.0, y + 22.0 + 13.0 * f64::from(step)));
            let Some(at) = places.find(is_free) else { continue };
            line(out, (right, y), (at.0 - 1.0, at.1 - 5.0), INK, r#"stroke-width="0.5""#)?;
            text(out, at, r#"font-weight="bold" font-size="11""#, &point.kernel.rank.to_string())?;
            taken.push(at);
        }
        Ok(())
    }

    fn captions(&self) -> Vec<String> {
        let caption = |Plotted { kernel, .. }: &Plotted| {
            let bound = self.roofline.bound(kernel).map_or(String::new(), |(ceiling, rate)| {
                let flag = if rate > ceiling.value { ", above the ceiling" } else { "" };
                format!(
                    " \u{2014} {:.0}% of {}{flag}",
                    100.0 * rate / ceiling.value,
                    ceiling.name()
                )
            });
            format!("{}: {}{bound}", kernel.rank, truncate(&kernel.name, 95))
        };
        let mut captions: Vec<String> = self.plotted.iter().take(self.named).map(caption).collect();
        let unnamed = self.plotted.len() - captions.len();
        if unnamed > 0 {
            captions.push(format!(
                "Plotted without a number: {unnamed}. Hover over a point for its kernel."
            ));
        }
        let absent = self.roofline.kernels.len() - self.plotted.len();
        if absent > 0 {
            captions.push(format!(
                "Kernels not plotted, having no counted floating-point work or no traffic at \
                 these memory levels: {absent}."
            ));
        }
        if self.slopes.is_empty() && self.flats.is_empty() {
            captions.push(
                "No ceilings: the workload has no roofline.csv, and sysinfo.csv no clocks.".into(),
            );
        }
        captions.extend(self.roofline.left_out());
        captions
    }
}
