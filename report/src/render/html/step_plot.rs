//! The time of each step, drawn by plotters.

use super::{timeline::round_time, words::clip};
use crate::{
    analyses::{steps::Steps, whole_run::WholeSteps},
    text::{count, counted, duration},
};
use askama::Template;
use plotters::prelude::*;
use std::{collections::BTreeMap, io};

// `style.css` replaces these placeholders with the colours of the theme.
const GRID: RGBColor = RGBColor(0, 0, 1);
const STEP: RGBColor = RGBColor(0, 0, 2);
const OUTLIER: RGBColor = RGBColor(0, 0, 3);
const WARM_UP: RGBColor = RGBColor(0, 0, 4);
const MEDIAN: RGBColor = RGBColor(0, 0, 5);

/// With more steps than this, they are dots instead of bars.
const MAX_BARS: usize = 100;
/// The width and height of a plot in pixels, for a laptop and for a phone.
const WIDE_SIZE: (u32, u32) = (1160, 180);
const NARROW_SIZE: (u32, u32) = (350, 190);

#[derive(Template)]
#[template(path = "step_plot.html")]
pub(super) struct StepPlotView {
    /// SVG for a laptop and for a phone. It holds no text of the user's.
    wide: String,
    narrow: String,
    median: String,
    outliers: Option<String>,
    warm_up: Option<String>,
    note: String,
}

impl StepPlotView {
    pub(super) fn new(steps: &Steps) -> io::Result<Self> {
        // Where several ranks have a step, the longest counts.
        let mut times = BTreeMap::<u64, f64>::new();
        let slowest = steps.slowest.iter().map(|it| [it.place.index as f64, it.place.ns as f64]);
        for [index, ns] in steps.points.iter().copied().chain(slowest) {
            let time = times.entry(index as u64).or_default();
            *time = time.max(ns);
        }
        let is_warm_up = |index: u64| index <= steps.warm_up.count;
        let after_warm_up = times.iter().filter(|(index, _)| !is_warm_up(**index));
        let highest =
            after_warm_up.map(|(_, &ns)| ns).fold(steps.median_ns.max(1) as f64, f64::max);
        let highest_of_all = times.values().copied().fold(highest, f64::max);
        // A long warm-up would flatten all other steps.
        let top = 1.08 * highest_of_all.min(2.0 * highest);
        let point = |(&index, &ns): (&u64, &f64)| {
            let colour = match ns > steps.slow_limit_ns as f64 {
                _ if is_warm_up(index) => WARM_UP,
                true => OUTLIER,
                false => STEP,
            };
            (index as f64, ns.min(top), colour)
        };
        let plot = Plot {
            count: steps.count,
            median_ns: steps.median_ns,
            points: times.iter().map(point).collect(),
            top,
        };

        let mut note =
            format!("{}, taken from \"{}\".", counted(steps.count, "step"), clip(&steps.name, 80));
        if (times.len() as u64) < steps.count {
            note += &format!(
                " Shown are {}: an even sample and the slowest.",
                count(times.len() as u64)
            );
        }
        if highest_of_all > top {
            note += " The warm-up is cut off at the top.";
        }
        let (slow_count, limit) = (steps.slow_count, duration(steps.slow_limit_ns));
        Ok(Self {
            wide: plot.svg(WIDE_SIZE).map_err(io::Error::other)?,
            narrow: plot.svg(NARROW_SIZE).map_err(io::Error::other)?,
            median: duration(steps.median_ns),
            outliers: (slow_count > 0)
                .then(|| format!("{}, over {limit}", counted(slow_count, "outlier"))),
            warm_up: (steps.warm_up.count > 0).then(|| duration(steps.warm_up.ns)),
            note,
        })
    }

    pub(super) fn of_whole_run(steps: &WholeSteps) -> io::Result<Self> {
        let limit = steps.p99_ns.max(steps.median_ns.saturating_mul(2));
        let mut points = Vec::new();
        for stretch in &steps.stretches {
            let index = stretch.first_index as f64;
            points.push((index, (stretch.total_ns / stretch.count.max(1)) as f64, STEP));
            points.extend((stretch.max_ns > limit).then_some((
                index,
                stretch.max_ns as f64,
                OUTLIER,
            )));
        }
        let top = 1.08 * points.iter().map(|point| point.1).fold(1.0, f64::max);
        let has_outlier = points.iter().any(|point| point.2 == OUTLIER);
        let plot = Plot { count: steps.count, median_ns: steps.median_ns, points, top };
        let mut note = format!(
            "{} of the whole run, taken from \"{}\".",
            counted(steps.count, "step"),
            clip(&steps.name, 80)
        );
        if let Some(first) = steps.stretches.first().filter(|it| it.count > 1) {
            note += &format!(
                " Each {} are shown by their mean, and by their longest if it stands out.",
                count(first.count)
            );
        }
        Ok(Self {
            wide: plot.svg(WIDE_SIZE).map_err(io::Error::other)?,
            narrow: plot.svg(NARROW_SIZE).map_err(io::Error::other)?,
            median: duration(steps.median_ns),
            outliers: has_outlier.then(|| format!("over {}", duration(limit))),
            warm_up: None,
            note,
        })
    }
}

struct Plot {
    count: u64,
    median_ns: u64,
    points: Vec<(f64, f64, RGBColor)>,
    top: f64,
}

impl Plot {
    fn svg(&self, size: (u32, u32)) -> Result<String, DrawingAreaErrorKind<io::Error>> {
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let last = self.points.last().map_or(1.0, |point| point.0).max(self.count as f64);
        // The steps of a window have their numbers in the whole run.
        let first =
            self.points.first().map_or(1.0, |it| it.0).min(last + 1.0 - self.count as f64).max(1.0);
        let extent = last + 1.0 - first;
        let margin = (extent / 100.0).max(0.6);
        let (left, right) = (first - margin, last + margin);
        let mut chart = ChartBuilder::on(&area)
            .margin_top(8)
            .margin_right(24)
            .x_label_area_size(24)
            .y_label_area_size(62)
            .build_cartesian_2d(left..right, 0.0..self.top)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .x_labels((size.0 as usize / 80).min(extent as usize + 1))
            .y_labels(6)
            .x_label_formatter(&|&x| {
                if x.fract() == 0.0 && x > 0.0 { count(x as u64) } else { String::new() }
            })
            .y_label_formatter(&|&ns| round_time(ns as u64))
            .draw()?;
        if extent as usize <= MAX_BARS {
            let half_width = (24.0 * extent / f64::from(size.0)).min(0.4);
            chart.draw_series(self.points.iter().map(|&(x, ns, colour)| {
                Rectangle::new([(x - half_width, 0.0), (x + half_width, ns)], colour.filled())
            }))?;
        } else {
            // Dots that would lie on each other are drawn once, and outliers go on top.
            let dots = self.points.iter().map(|&(x, ns, colour)| {
                let (column, line) = chart.backend_coord(&(x, ns));
                ((colour == OUTLIER, column / 2, line / 2), (x, ns, colour))
            });
            let dots = BTreeMap::from_iter(dots);
            chart.draw_series(dots.into_values().map(|(x, ns, colour)| {
                Circle::new((x, ns), if colour == STEP { 2 } else { 4 }, colour.filled())
            }))?;
        }
        let median = self.median_ns as f64;
        chart.draw_series(LineSeries::new([(left, median), (right, median)], MEDIAN))?;
        area.present()?;
        drop((chart, area));
        Ok(svg)
    }
}
