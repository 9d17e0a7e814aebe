//! Reading samples of any numeric type, byte order and strides as `f64`.

use std::marker::PhantomData;

use bytemuck::Pod;

/// Channels of equally many samples.
pub trait Signals: Sync {
    /// Fills `out` with the samples of `channel` from `start` on.
    fn read(&self, channel: usize, start: usize, out: &mut [f64]);
}

/// Signals with a factor for each channel.
pub struct Scaled<'a> {
    pub signals: &'a dyn Signals,
    pub gains: &'a [f64],
}

impl Signals for Scaled<'_> {
    fn read(&self, channel: usize, start: usize, out: &mut [f64]) {
        self.signals.read(channel, start, out);
        if let Some(&gain) = self.gains.get(channel).filter(|&&gain| gain != 1.0) {
            out.iter_mut().for_each(|sample| *sample *= gain);
        }
    }
}

/// A number that signals can be stored as.
pub trait Sample: Pod + Sync {
    fn to_f64(self) -> f64;
}

macro_rules! samples {
    ($($number:ty)*) => {$(
        impl Sample for $number {
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}
samples!(i8 u8 i16 u16 i32 u32 i64 u64 f32 f64);

/// A (channels, samples) array as NumPy lays it out. It need not be aligned.
pub struct Strided<'a, T> {
    bytes: &'a [u8],
    origin: usize,
    strides: [isize; 2],
    swapped: bool,
    sample: PhantomData<T>,
}

impl<'a, T: Sample> Strided<'a, T> {
    /// `origin` is where the first sample of the first channel lies in `bytes`. `strides` are in
    /// bytes. `swapped` says that the byte order is not this machine's.
    pub fn new(bytes: &'a [u8], origin: usize, strides: [isize; 2], swapped: bool) -> Self {
        Self { bytes, origin, strides, swapped, sample: PhantomData }
    }

    /// Channels of `samples` values each, one after another.
    pub fn contiguous(values: &'a [T], samples: usize) -> Self {
        let size = size_of::<T>() as isize;
        Self::new(bytemuck::cast_slice(values), 0, [samples as isize * size, size], false)
    }

    #[inline(always)]
    fn decode(&self, bytes: &[u8]) -> f64 {
        let mut sample: T = bytemuck::pod_read_unaligned(bytes);
        if self.swapped {
            bytemuck::bytes_of_mut(&mut sample).reverse();
        }
        sample.to_f64()
    }
}

impl<T: Sample> Signals for Strided<'_, T> {
    fn read(&self, channel: usize, start: usize, out: &mut [f64]) {
        let size = size_of::<T>();
        let [across, along] = self.strides;
        let first =
            self.origin.wrapping_add_signed(channel as isize * across + start as isize * along);
        if along == size as isize {
            let samples = self.bytes[first..][..out.len() * size].chunks_exact(size);
            out.iter_mut().zip(samples).for_each(|(out, sample)| *out = self.decode(sample));
        } else {
            for (n, out) in out.iter_mut().enumerate() {
                let at = first.wrapping_add_signed(n as isize * along);
                *out = self.decode(&self.bytes[at..][..size]);
            }
        }
    }
}
