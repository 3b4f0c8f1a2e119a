//! Student's t interval for the difference of two means.

use std::f64::consts::FRAC_PI_2;

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// How far the true difference of the means may lie from the one seen, except with the chance
/// `risk`. `None` with one value a side, which says nothing about noise.
pub(super) fn margin(base: &[f64], new: &[f64], risk: f64) -> Option<f64> {
    let freedom = (base.len() + new.len()).checked_sub(2).filter(|&it| it > 0)?;
    let squares = |values: &[f64]| {
        let mean = mean(values);
        values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
    };
    let variance = (squares(base) + squares(new)) / freedom as f64;
    let error = (variance * (1.0 / base.len() as f64 + 1.0 / new.len() as f64)).sqrt();
    Some(error * critical_t(freedom, risk))
}

/// The value that |t| exceeds with the chance `risk`.
fn critical_t(freedom: usize, risk: f64) -> f64 {
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..50 {
        let angle = f64::midpoint(low, high);
        if central_mass(freedom, angle) < 1.0 - risk { low = angle } else { high = angle }
    }
    low.tan() * (freedom as f64).sqrt()
}

/// The chance that |t| is below `tan(angle) * sqrt(freedom)`. With that substitution the density
/// is a power of the cosine, whose integral has a recurrence.
fn central_mass(freedom: usize, angle: f64) -> f64 {
    let integral = |(sin, cos): (f64, f64), angle: f64| {
        let (first, start) = if freedom % 2 == 1 { (2, angle) } else { (3, sin) };
        (first..freedom).step_by(2).fold(start, |below, power| {
            (cos.powi(power as i32 - 1) * sin + (power - 1) as f64 * below) / power as f64
        })
    };
    integral(angle.sin_cos(), angle) / integral((1.0, 0.0), FRAC_PI_2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_are_those_of_the_tables() {
        let table = [(1, 0.05, 12.706), (2, 0.05, 4.303), (5, 0.01, 4.032), (30, 0.001, 3.646)];
        for (freedom, risk, value) in table {
            assert!((critical_t(freedom, risk) - value).abs() < 1e-3, "{freedom} {risk}");
        }
    }
}
