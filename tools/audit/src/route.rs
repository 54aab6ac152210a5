//! A line between two boxes. One that passed behind a third would seem to end there.

use std::fmt;

type Point = (usize, usize);

const CLEARANCE: f64 = 4.0;
const SAMPLES: u32 = 64;

/// A cubic Bézier curve.
pub struct Route([(f64, f64); 4]);

impl Route {
    /// The straightest of the curves that are least hidden. Boxes are given by their centres.
    pub fn between(from: Point, to: Point, boxes: &[Point], box_size: Point, page: Point) -> Self {
        let [from, to, box_size, page] = [from, to, box_size, page].map(real);
        let reach = (box_size.0 / 2.0 + CLEARANCE, box_size.1 / 2.0 + CLEARANCE);
        let is_hidden = |&(x, y): &(f64, f64)| {
            let covers = |(a, b): (f64, f64)| (x - a).abs() < reach.0 && (y - b).abs() < reach.1;
            !((0.0..page.0).contains(&x) && (0.0..page.1).contains(&y))
                || boxes.iter().map(|&centre| real(centre)).any(covers)
        };
        let bends = (0..20).flat_map(|step| [f64::from(step) * 8.0, f64::from(step) * -8.0]);
        let routes = bends.flat_map(|bend| [0.3, 0.1].map(|lead| Self::bent(from, to, bend, lead)));
        routes
            .min_by_key(|route| route.samples().filter(is_hidden).count())
            .expect("there are candidates")
    }

    /// The control points lie `lead` of the way from each end, and `bend` to the side.
    fn bent(from: (f64, f64), to: (f64, f64), bend: f64, lead: f64) -> Self {
        let (dx, dy) = (to.0 - from.0, to.1 - from.1);
        let side = bend / (dx * dx + dy * dy).sqrt();
        let control = |t: f64| (from.0 + t * dx - side * dy, from.1 + t * dy + side * dx);
        Self([from, control(lead), control(1.0 - lead), to])
    }

    fn samples(&self) -> impl Iterator<Item = (f64, f64)> {
        (0..=SAMPLES).map(|step| {
            let t = f64::from(step) / f64::from(SAMPLES);
            let u = 1.0 - t;
            let weights = [u * u * u, 3.0 * u * u * t, 3.0 * u * t * t, t * t * t];
            let terms = self.0.iter().zip(weights);
            terms.fold((0.0, 0.0), |sum, ((x, y), weight)| (sum.0 + x * weight, sum.1 + y * weight))
        })
    }
}

fn real((x, y): Point) -> (f64, f64) {
    (x as f64, y as f64)
}

/// As an SVG path.
impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut points = ["M", "C", " ", " "].into_iter().zip(self.0);
        points.try_for_each(|(before, (x, y))| write!(out, "{before}{x:.0} {y:.0}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_bends_only_to_pass_a_box() {
        let route = |boxes| Route::between((100, 100), (400, 100), boxes, (100, 40), (500, 200));
        assert!(route(&[(250, 160)]).samples().all(|(_, y)| y.round() == 100.0));
        let bent = route(&[(250, 100)]);
        let mut beside = bent.samples().filter(|(x, _)| (200.0..300.0).contains(x)).peekable();
        assert!(beside.peek().is_some() && beside.all(|(_, y)| (y - 100.0).abs() > 20.0));
    }
}
