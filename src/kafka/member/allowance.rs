//! How much one transaction may carry. Kafka aborts one that outlasts its timeout, as it does under
//! a quota or over a slow link, and the same one would then fail for ever.

use std::time::Duration;

/// A quarter of the default timeout.
const TARGET_TIME: Duration = Duration::from_millis(2_500);

const FIRST_BYTES: usize = 256 << 10;
const MOST_BYTES: usize = 64 << 20;

/// In bytes of outputs. One call's outputs go together whatever it says.
pub(super) struct Allowance(usize);

impl Default for Allowance {
    fn default() -> Self {
        Self(FIRST_BYTES)
    }
}

impl Allowance {
    pub fn bytes(&self) -> usize {
        self.0
    }

    /// Learns from a transaction of `bytes`. A quota lets a burst through, so it grows only by steps.
    pub fn adapt(&mut self, bytes: usize, took: Duration, is_stored: bool) {
        if took > TARGET_TIME {
            let in_time = bytes as f64 * TARGET_TIME.div_duration_f64(took);
            self.0 = self.0.min(in_time as usize).max(1);
        } else if is_stored && took < TARGET_TIME / 2 {
            self.0 = self.0.max(bytes.saturating_mul(2)).min(MOST_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_where_a_transaction_takes_a_part_of_its_timeout() {
        let (mut allowance, bytes_a_second) = (Allowance::default(), 20_000.0);
        let mut send = |is_slow: bool| {
            let bytes = allowance.bytes();
            let seconds = if is_slow { bytes as f64 / bytes_a_second } else { 0.01 };
            allowance.adapt(bytes, Duration::from_secs_f64(seconds.min(10.0)), seconds < 10.0);
            allowance.bytes()
        };
        assert_eq!([false; 9].map(&mut send)[8], MOST_BYTES);
        assert!((49_000..=50_000).contains(&[true; 8].map(&mut send)[7]));
    }
}
