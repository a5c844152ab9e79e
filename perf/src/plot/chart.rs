//! Line charts with two logarithmic axes, side by side under one legend.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::side::Side;

const SIZE: (u32, u32) = (860, 440);
const LEGEND_HEIGHT: u32 = 30;
/// The room that an entry takes beside its name, and that a letter takes on average.
const LEGEND_GAP: i32 = 46;
const LEGEND_LETTER: i32 = 7;
/// The page shows through, so every tone has a contrast of over 3 with both white and near-black.
const INK: RGBColor = RGBColor(0x76, 0x7c, 0x85);
/// Lines with more points than this go without markers.
const MARKED_POINTS_MAX: usize = 10;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// The panels have the same axes.
pub struct Plot {
    pub panels: Vec<Panel>,
    pub x: Axis,
    pub y: Axis,
}

pub struct Axis {
    pub title: &'static str,
    pub label: fn(f64) -> String,
}

pub struct Panel {
    pub title: &'static str,
    pub lines: BTreeMap<Side, Vec<Point>>,
}

pub struct Point {
    pub x: f64,
    /// The median of the runs.
    pub y: f64,
    /// From the least to the greatest.
    pub spread: Range<f64>,
}

impl Panel {
    pub fn new(title: &'static str) -> Self {
        Self { title, lines: BTreeMap::new() }
    }
}

impl Plot {
    pub fn is_empty(&self) -> bool {
        self.points().next().is_none()
    }

    pub fn to_svg(&self) -> Result<String> {
        let mut svg = String::new();
        {
            let whole = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            let (charts, legend) = whole.split_vertically(SIZE.1 - LEGEND_HEIGHT);
            for (area, panel) in
                charts.split_evenly((1, self.panels.len())).iter().zip(&self.panels)
            {
                self.draw_panel(area, panel)?;
            }
            self.draw_legend(&legend)?;
            whole.present()?;
        }
        Ok(svg)
    }

    fn points(&self) -> impl Iterator<Item = &Point> {
        self.panels.iter().flat_map(|panel| panel.lines.values().flatten())
    }

    fn draw_panel(&self, area: &Area<'_>, panel: &Panel) -> Result<()> {
        let x = decades(self.points().map(|point| point.x));
        let y = decades(self.points().flat_map(|point| [point.spread.start, point.spread.end]));
        let ticks = |range: &Range<f64>| (range.end - range.start) as usize + 1;
        let mut chart = ChartBuilder::on(area)
            .caption(panel.title, text(20))
            .margin(8)
            .margin_right(24)
            .x_label_area_size(48)
            .y_label_area_size(76)
            .build_cartesian_2d(x.clone(), y.clone())?;
        chart
            .configure_mesh()
            .x_labels(ticks(&x))
            .y_labels(ticks(&y))
            .x_label_formatter(&|power| (self.x.label)(10f64.powf(*power)))
            .y_label_formatter(&|power| (self.y.label)(10f64.powf(*power)))
            .x_desc(self.x.title)
            .y_desc(self.y.title)
            .label_style(text(16))
            .axis_style(INK)
            .bold_line_style(INK.mix(0.35))
            .max_light_lines(0)
            .draw()?;
        let steps = (y.start as i32..y.end as i32)
            .flat_map(|power| (2..10).map(move |step| f64::from(power) + f64::from(step).log10()));
        if ticks(&y) <= 4 {
            let line = |y| PathElement::new([(x.start, y), (x.end, y)], INK.mix(0.12));
            chart.draw_series(steps.map(line))?;
        }

        // In reverse, so that labelcast's line lies on top.
        for (&side, points) in panel.lines.iter().rev() {
            let (_, colour) = look(side);
            let along =
                |y: fn(&Point) -> f64| points.iter().map(move |it| (it.x.log10(), y(it).log10()));
            let band = along(|it| it.spread.start).chain(along(|it| it.spread.end).rev());
            chart.draw_series([Polygon::new(band.collect::<Vec<_>>(), colour.mix(0.16))])?;
            let line: Vec<_> = along(|it| it.y).collect();
            if line.len() <= MARKED_POINTS_MAX {
                chart.draw_series(line.iter().map(|at| Circle::new(*at, 4, colour.filled())))?;
            }
            chart.draw_series([PathElement::new(line, colour.stroke_width(2))])?;
        }
        Ok(())
    }

    fn draw_legend(&self, area: &Area<'_>) -> Result<()> {
        let sides: BTreeSet<&Side> = self.panels.iter().flat_map(|it| it.lines.keys()).collect();
        let width = |side: &&Side| LEGEND_GAP + LEGEND_LETTER * look(**side).0.len() as i32;
        let mut next = (SIZE.0 as i32 - sides.iter().map(width).sum::<i32>()) / 2 + 8;
        for side in &sides {
            let ((name, colour), x) = (look(**side), next);
            next += width(side);
            area.draw(&PathElement::new([(x, 13), (x + 24, 13)], colour.stroke_width(3)))?;
            area.draw(&Text::new(name, (x + 30, 7), text(17)))?;
        }
        Ok(())
    }
}

fn look(side: Side) -> (&'static str, RGBColor) {
    match side {
        Side::Labelcast => ("labelcast", RGBColor(0x2f, 0x7f, 0xe8)),
        Side::Shm => ("labelcast, by shared memory", RGBColor(0xc8, 0x3c, 0x64)),
        Side::Xdp => ("labelcast, fed by AF_XDP", RGBColor(0x1c, 0x4c, 0x8c)),
        Side::XdpShm => ("AF_XDP and shared memory", RGBColor(0x78, 0x24, 0x3c)),
        Side::LabelcastPub => ("labelcast, fed by PUB", RGBColor(0x12, 0x9e, 0x78)),
        Side::Dedicated => ("dedicated threads", RGBColor(0xb0, 0x5c, 0xc8)),
        Side::Nats => ("nats-server", RGBColor(0xdb, 0x66, 0x12)),
        Side::Floor => ("floor: no matching", INK),
    }
}

fn text(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// The powers of ten that enclose these values, at least one apart.
fn decades(values: impl Iterator<Item = f64>) -> Range<f64> {
    // Without the rounding, a value a hair over a power of ten would add an empty decade.
    let powers = values.map(|value| (value.max(1.0).log10() * 1e3).round() / 1e3);
    let (least, most) = powers.fold((f64::MAX, 0.0), |(a, b), it| (it.min(a), it.max(b)));
    least.floor()..most.ceil().max(least.floor() + 1.0)
}
