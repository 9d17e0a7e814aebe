//! What can go wrong, with the remedy.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("nfft is 0: a window needs at least one sample")]
    EmptyWindow,
    #[error(
        "nfft is {nfft}, but each channel has only {samples} samples: lower nfft, or transpose \
         the signals if they are not shaped (channels, samples)"
    )]
    TooFewSamples { nfft: usize, samples: usize },
    #[error("overlap is {overlap}, so windows of {nfft} would not advance: keep it below nfft")]
    Overlap { overlap: usize, nfft: usize },
    #[error("a pair names channel {channel}, but there are {channels} channels: count from 0")]
    NoSuchChannel { channel: usize, channels: usize },
    #[error("{name} has {found} values, but the results need {needed}: give arrays of that size")]
    ResultSize { name: &'static str, found: usize, needed: usize },
    #[error("the plan has no group {0} of pairs: count from 0")]
    NoSuchGroup(usize),
    #[error("a band is empty or reaches past the last of {frequencies} frequencies: move it")]
    Band { frequencies: usize },
    #[error("an average takes one chunk or more, all with the same pairs and nfft")]
    Average,
    #[error("no memory for {bytes} bytes of working space: use fewer channels or a smaller nfft")]
    Memory { bytes: usize },
}

pub type Result<T> = std::result::Result<T, Error>;
