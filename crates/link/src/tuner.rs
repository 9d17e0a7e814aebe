//! Choosing how many connections to use and whether to compress, from measured rates alone.

use std::time::{Duration, Instant};

use fluxline_model::codec::Codec;

pub const MAX_CONNECTIONS: usize = 32;
/// From this round trip on, a connection's window limits its rate.
const LONG_LINK: Duration = Duration::from_millis(10);
/// How long a finding is trusted before it is tried again.
const MEMORY: Duration = Duration::from_secs(20);
/// The least gain that justifies more connections or more work.
const WORTHWHILE: f64 = 1.07;
/// No codec keeps up with a link this fast, in bytes a second.
const TOO_FAST_TO_COMPRESS: f64 = 500e6;

/// How a codec does on the data at hand.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub ratio: f64,
    /// Raw bytes a second.
    pub speed: f64,
}

/// The link's state at one moment.
pub struct Reading {
    pub now: Instant,
    pub round_trip: Duration,
    /// All bytes that the hub has reported so far.
    pub received: u64,
    /// Whether frames are waiting for a free connection.
    pub waiting: bool,
    /// For LZ4 and zstd, if a sample has been tried.
    pub trials: Option<[Trial; 2]>,
}

struct Window {
    begun: Instant,
    received: u64,
    readings: u32,
    waiting: u32,
}

pub struct Tuner {
    pub connections: usize,
    pub codec: Codec,
    /// Whether fresh trials of the codecs would help.
    pub wants_trials: bool,
    most_connections: usize,
    may_compress: bool,
    window: Option<Window>,
    /// New connections are not judged until they are up to speed.
    settling_until: Instant,
    /// The count and rate before more connections were tried.
    before: Option<(usize, f64)>,
    next_growth: Instant,
    /// The link's rate when it, and not the codec, was last the limit.
    capacity: Option<(f64, Instant)>,
    /// The last rate without a codec, and how many windows in a row a codec has not beaten it.
    plain: Option<(f64, Instant)>,
    misses: u32,
    next_compression: Instant,
}

impl Tuner {
    pub fn new(now: Instant, most_connections: usize, may_compress: bool) -> Self {
        Self {
            connections: 1,
            codec: Codec::None,
            wants_trials: false,
            most_connections,
            may_compress,
            window: None,
            settling_until: now,
            before: None,
            next_growth: now,
            capacity: None,
            plain: None,
            misses: 0,
            next_compression: now,
        }
    }

    /// Forgets the measurement under way, which an outage has spoiled.
    pub fn interrupt(&mut self, now: Instant, round_trip: Duration) {
        (self.window, self.before) = (None, None);
        self.settling_until = now + round_trip * 12;
    }

    pub fn observe(&mut self, reading: &Reading) {
        let Reading { now, round_trip, received, waiting, .. } = *reading;
        if now < self.settling_until {
            return;
        }
        let long = round_trip >= LONG_LINK;
        let fresh = Window { begun: now, received, readings: 0, waiting: 0 };
        let window = self.window.get_or_insert(fresh);
        window.readings += 1;
        window.waiting += u32::from(waiting);
        let elapsed = now - window.begun;
        let period = (round_trip * 8).max(Duration::from_millis(500));
        // One connection never fills a long link, so there is no need to wait for its rate.
        let obvious =
            long && self.connections == 1 && window.waiting > 1 && now >= self.next_growth;
        if elapsed < period && !obvious {
            return;
        }
        let rate = (received - window.received) as f64 / elapsed.as_secs_f64();
        let saturated = window.waiting * 2 > window.readings;
        self.window = None;
        if elapsed >= period {
            self.choose_codec(reading, rate, saturated);
        }
        match self.before.take() {
            Some((count, old)) if saturated && rate < old * WORTHWHILE => {
                self.connections = count;
                self.next_growth = now + MEMORY;
                self.interrupt(now, round_trip);
            }
            _ if saturated
                && now >= self.next_growth
                && self.connections < self.most_connections =>
            {
                self.interrupt(now, round_trip);
                self.before = Some((self.connections, rate));
                let factor = if long && self.connections < 16 { 4 } else { 2 };
                self.connections = (self.connections * factor).min(self.most_connections);
            }
            _ => {}
        }
    }

    /// Compressing gains nothing where the limit is the hub's disk or processor, not the wire.
    fn is_futile(&mut self, now: Instant, raw_rate: f64) -> bool {
        if self.codec == Codec::None {
            (self.plain, self.misses) = (Some((raw_rate, now)), 0);
            return false;
        }
        let missed = self
            .plain
            .is_some_and(|(plain, when)| now - when < MEMORY && raw_rate < plain * WORTHWHILE);
        self.misses = if missed { self.misses + 1 } else { 0 };
        self.misses >= 2
    }

    fn choose_codec(&mut self, reading: &Reading, rate: f64, saturated: bool) {
        if reading.now < self.next_compression {
            return;
        }
        self.wants_trials = self.may_compress && saturated && rate < TOO_FAST_TO_COMPRESS;
        let Some([lz4, zstd]) = reading.trials else { return };
        let trials = [Trial { ratio: 1.0, speed: f64::INFINITY }, lz4, zstd];
        let raw_rate = rate * trials[self.codec as usize].ratio;
        if !saturated {
            if self.capacity.is_some_and(|(capacity, _)| raw_rate < capacity * 0.7) {
                self.codec = Codec::None;
            }
            return;
        }
        if self.is_futile(reading.now, raw_rate) {
            (self.codec, self.next_compression) = (Codec::None, reading.now + MEMORY);
            return;
        }
        let capacity = if raw_rate < trials[self.codec as usize].speed * 0.7 {
            self.capacity.insert((rate, reading.now)).0
        } else {
            // The codec is the limit. Unless the link is known, hope for the best and so find out.
            let known = self.capacity.filter(|(_, when)| reading.now - *when < MEMORY);
            known.map_or(rate * 2.0, |(capacity, _)| capacity.max(rate))
        };
        let expected = |codec: Codec| {
            let trial = trials[codec as usize];
            (trial.speed * 0.8).min(capacity * trial.ratio)
        };
        let stronger_pays =
            |best, next| if expected(next) > expected(best) * WORTHWHILE { next } else { best };
        self.codec = Codec::ALL.into_iter().fold(Codec::None, stronger_pays);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a tuner for 15 s against a link whose connections each carry `each` bytes a second.
    fn settle(round_trip_ms: u64, each: f64, link: f64, source: f64, ratio: f64) -> (usize, Codec) {
        let start = Instant::now();
        let mut tuner = Tuner::new(start, MAX_CONNECTIONS, true);
        let trials = [Trial { ratio: ratio.sqrt(), speed: 900e6 }, Trial { ratio, speed: 400e6 }];
        let mut received = 0.0;
        for tick in 0..300 {
            let trial = [Trial { ratio: 1.0, speed: f64::INFINITY }, trials[0], trials[1]];
            let trial = trial[tuner.codec as usize];
            let possible = link.min(each * tuner.connections as f64).min(trial.speed / trial.ratio);
            received += possible.min(source / trial.ratio) / 20.0;
            tuner.observe(&Reading {
                now: start + Duration::from_millis(tick * 50),
                round_trip: Duration::from_millis(round_trip_ms),
                received: received as u64,
                waiting: source / trial.ratio > possible,
                trials: Some(trials),
            });
        }
        (tuner.connections, tuner.codec)
    }

    #[test]
    fn a_long_link_gets_connections_until_they_stop_helping() {
        assert_eq!(settle(150, 23e6, 240e6, 1e10, 1.0), (16, Codec::None));
        assert_eq!(settle(150, 5e6, 240e6, 1e10, 1.0), (32, Codec::None));
    }

    #[test]
    fn a_slow_link_compresses_and_a_fast_one_does_not() {
        assert_eq!(settle(150, 23e6, 25e6, 1e10, 1.7).1, Codec::Zstd);
        assert_eq!(settle(0, 2e9, 2e9, 1e10, 1.7), (1, Codec::None));
    }

    #[test]
    fn a_hub_that_is_itself_the_limit_gets_no_compression() {
        let (start, round_trip) = (Instant::now(), Duration::ZERO);
        let (mut tuner, mut received, mut compressed) = (Tuner::new(start, 1, true), 0, 0);
        let trials = Some([Trial { ratio: 2.0, speed: 900e6 }; 2]);
        for tick in 0..300 {
            received += if tuner.codec == Codec::None { 10_000_000 } else { 5_000_000 };
            compressed += u32::from(tuner.codec != Codec::None);
            let now = start + Duration::from_millis(tick * 50);
            tuner.observe(&Reading { now, round_trip, received, waiting: true, trials });
        }
        assert!((1..30).contains(&compressed), "{compressed}");
    }

    #[test]
    fn a_source_that_the_link_keeps_up_with_changes_nothing() {
        assert_eq!(settle(150, 23e6, 240e6, 1e6, 1.7), (1, Codec::None));
    }
}
