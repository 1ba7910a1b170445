//! Cuts a series down to what a chart can show, in one pass and without losing a spike.
//!
//! The values fall into buckets of equal length, and each bucket keeps its lowest and its highest.
//! When there are too many buckets, each two become one.

use trialtap_metrics::{Observation, Step};

/// One value, with each of the places that it may have on a chart's horizontal axis.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CurvePoint {
    /// Counts the series' numbers, from 1 and through all attempts.
    pub ordinal: u64,
    pub attempt: u64,
    /// Its own step, or else the latest before it.
    pub step: Option<f64>,
    pub micros: i64,
    pub number: f64,
    /// The value as printed.
    pub text: String,
}

pub struct ThinnedSeries {
    max_buckets: usize,
    bucket_length: u64,
    /// The lowest and the highest point of each bucket.
    buckets: Vec<[CurvePoint; 2]>,
    first: Option<CurvePoint>,
    last: CurvePoint,
    step_rises: u64,
    has_step_fallen: bool,
}

impl ThinnedSeries {
    /// Keeps at most `max_points`, beside the first and the last.
    pub fn new(max_points: usize) -> Self {
        Self {
            max_buckets: (max_points / 4).max(1) * 2,
            bucket_length: 2,
            buckets: Vec::new(),
            first: None,
            last: CurvePoint::default(),
            step_rises: 0,
            has_step_fallen: false,
        }
    }

    /// A value that is text is passed over.
    pub fn add(&mut self, attempt: u64, observation: &Observation) {
        let Some(number) = observation.value.finite() else { return };
        let step = observation.step.map(Step::to_f64);
        let earlier_step = self.last.step.filter(|_| self.last.attempt == attempt);
        if let Some(step) = step {
            self.step_rises += u64::from(earlier_step.is_none_or(|earlier| step > earlier));
            self.has_step_fallen |= earlier_step.is_some_and(|earlier| step < earlier);
        }
        let point = &mut self.last;
        point.ordinal += 1;
        point.attempt = attempt;
        point.step = step.or(point.step);
        point.micros = observation.time.as_microsecond();
        point.number = number;
        observation.value.as_str().clone_into(&mut point.text);
        self.put_last_in_bucket();
    }

    pub fn count(&self) -> u64 {
        self.last.ordinal
    }

    /// Whether steps tell the values apart. They don't if they go back, or if many values share
    /// one, as the batches of an epoch do.
    pub fn follows_steps(&self) -> bool {
        !self.has_step_fallen && self.step_rises * 3 >= self.count()
    }

    /// The points that were kept, in order.
    pub fn points(&self) -> Vec<&CurvePoint> {
        let Some(first) = &self.first else { return Vec::new() };
        let mut points: Vec<_> = self.buckets.iter().flatten().chain([first, &self.last]).collect();
        points.sort_by_key(|point| point.ordinal);
        points.dedup_by_key(|point| point.ordinal);
        points
    }

    fn put_last_in_bucket(&mut self) {
        self.first.get_or_insert_with(|| self.last.clone());
        let before = self.last.ordinal - 1;
        if before == self.max_buckets as u64 * self.bucket_length {
            self.halve();
        }
        match self.buckets.get_mut((before / self.bucket_length) as usize) {
            Some(bucket) => widen(bucket, &self.last),
            None => self.buckets.push([self.last.clone(), self.last.clone()]),
        }
    }

    fn halve(&mut self) {
        let mut buckets = std::mem::take(&mut self.buckets).into_iter();
        while let Some(mut bucket) = buckets.next() {
            buckets.next().iter().flatten().for_each(|point| widen(&mut bucket, point));
            self.buckets.push(bucket);
        }
        self.bucket_length *= 2;
    }
}

/// A tie goes to the later point as the highest, so that a bucket of two keeps both.
fn widen([lowest, highest]: &mut [CurvePoint; 2], point: &CurvePoint) {
    if point.number < lowest.number {
        lowest.clone_from(point);
    } else if point.number >= highest.number {
        highest.clone_from(point);
    }
}
