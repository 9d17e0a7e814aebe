//! Fuzzes the decoders of frames, spools and requests: no panic, and no allocation that the
//! input's size does not justify. `FUZZ_CASES` sets the length of a run.

#![allow(clippy::unwrap_used)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    path::Path,
    time::Instant,
};

use fluxline_flow::{
    catalog::Catalog,
    frame_file::Scanner,
    landing::{Allowance, Landing},
};
use fluxline_link::protocol::{ListingRequest, Route, Stats};
use fluxline_model::{
    Dtype, Launch, Manifest, Opening, Placement, Put, Stamp, Variable,
    buffer::Pool,
    codec::Codec,
    frame::{Frame, Header, Label, MAX_BODY, Role, pack_all},
    record,
    selection::{Axis, Slice},
};
use fluxline_store::{disk::LazyFile, naming::Part};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

/// Notes each thread's largest allocation.
struct Watcher;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Watcher {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static WATCHER: Watcher = Watcher;

/// Every input here is a few kilobytes, so one frame's worth is the most that it can justify.
fn frugally(work: impl FnOnce()) {
    LARGEST.set(0);
    work();
    assert!(LARGEST.get() <= MAX_BODY, "{} bytes were allocated at once", LARGEST.get());
}

type Edits = Vec<(Index, u8)>;

fn edits() -> impl Strategy<Value = Edits> {
    // MessagePack's markers of long strings, arrays, maps and numbers do the most harm.
    let byte =
        prop_oneof![any::<u8>(), prop::sample::select(&[0, 0xc6, 0xcf, 0xdb, 0xdd, 0xdf, 0xff])];
    vec((any::<Index>(), byte), 0..4)
}

fn edited(mut bytes: Vec<u8>, edits: &Edits) -> Vec<u8> {
    edits.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    bytes
}

fn opening() -> Opening {
    let launch = Launch { name: "a".into(), started: 1, ranks: 1, ..Launch::default() };
    Opening { launch, rank: 0, writer: 7, window: 1 << 20 }
}

/// A step that holds a 2 x 3 block, with its manifest edited.
fn step(number: u64, edits: &Edits) -> Frame {
    let variable = record::encode(&Variable::new("x", Dtype::INT64)).unwrap().into();
    let placement = Placement::Within { shape: vec![2, 3], start: vec![0, 0] };
    let puts = vec![Put { variable, count: vec![2, 3], placement, offset: 0 }];
    let stamp = Stamp { number, time: 0.0, previous: number.checked_sub(1), hidden: false };
    let mut manifest = Vec::new();
    record::encode_compact(&Manifest { stamp, puts }, &mut manifest).unwrap();
    let length = manifest.len() as u32;
    let label =
        Label { role: Role::End, writer: 7, serial: number, manifest: length, ..Label::default() };
    Frame::new(label, [vec![number as u8; 48], edited(manifest, edits)].concat().into())
}

fn slice() -> Slice {
    let axes = vec![Axis::all(2), Axis::List(vec![0, 2])];
    let (launch, variable) = ("a".into(), "x".into());
    Slice {
        launch,
        variable,
        dtype: Dtype::INT64,
        shape: vec![2, 3],
        steps: vec![0, 1],
        axes,
        fill: None,
    }
}

fn land(run: &Path, frames: Vec<Frame>) -> Landing<()> {
    let mut landing = Landing::open(&run.join("a"), Part::Whole, &[opening()]).unwrap();
    landing.admit(&opening()).unwrap();
    frames.into_iter().for_each(|frame| drop(landing.accept(frame, (), Instant::now())));
    landing.commit(Instant::now(), Allowance::shared_by(1)).unwrap();
    landing
}

fn config(share: u32) -> ProptestConfig {
    let cases = std::env::var("FUZZ_CASES").map_or(2000, |cases| cases.parse().unwrap()) / share;
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config(1))]

    #[test]
    fn a_frame_comes_back_as_it_was_or_not_at_all(
        body in vec(0..4_u8, 1..3000), word in 0..17_u8, codec in 0..3_usize, edits in edits(),
    ) {
        let frame = Frame::new(Label { role: Role::Data, word, ..Label::default() }, body.into());
        let sent = pack_all([&frame], Codec::ALL[codec]).concat();
        let received = edited(sent.clone(), &edits);
        frugally(|| {
            let (header, stored) = received.split_first_chunk().unwrap();
            match Header::decode(header).and_then(|h| h.unpack(stored.to_vec().into(), Pool::shared())) {
                Ok(found) => assert_eq!((found.label, found.body), (frame.label, frame.body.clone())),
                Err(_) => assert_ne!(received, sent),
            }
        });
    }

    #[test]
    fn a_header_with_a_sound_checksum_may_say_anything(edits in edits()) {
        let (mut header, body) = step(0, &vec![]).pack(Codec::Lz4);
        let fields = edited(header[..56].to_vec(), &edits);
        header.copy_from_slice(&[&fields[..], &record::checksum(&fields).to_le_bytes()].concat());
        frugally(|| {
            if let Ok(header) = Header::decode(&header) {
                assert!(header.length.max(header.stored) as usize <= MAX_BODY);
                drop(header.unpack(body, Pool::shared()));
            }
        });
    }

    #[test]
    fn requests_are_refused_or_bounded(edits in edits(), noise in vec(any::<u8>(), 0..200), uri in "/v1/\\PC*") {
        let slice = edited(record::encode(&slice()).unwrap(), &edits);
        let opening = edited(record::encode(&opening()).unwrap(), &edits);
        frugally(|| {
            for bytes in [&slice, &opening, &noise] {
                drop(record::decode::<ListingRequest>(bytes, "request"));
                drop(record::decode::<Stats>(bytes, "beat"));
                drop(record::decode::<Opening>(bytes, "opening").and_then(|opening| opening.validate()));
                if let Ok(slice) = record::decode::<Slice>(bytes, "request") && slice.validate().is_ok() {
                    assert!(slice.parts(1 << 26).take(10).all(|part| part.validate().unwrap() <= 1 << 26));
                }
            }
            if let Ok((_, run)) = Route::parse(&uri) {
                assert!(!run.as_str().split('/').any(|part| part.starts_with('.')));
            }
        });
    }

    #[test]
    fn a_damaged_spool_yields_every_frame_that_is_untouched(edits in edits(), cut in any::<Index>()) {
        let frames: Vec<_> = (0..5).map(|number| step(number, &vec![])).collect();
        let sound = pack_all(&frames, Codec::None).concat();
        let mut bytes = edited(sound.clone(), &edits);
        bytes.truncate(cut.index(bytes.len() * 2));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        let mut found = Vec::new();
        frugally(|| {
            let keep = |frame: Frame, at| {
                found.push((at as usize, frame.body));
                Ok(())
            };
            Scanner::default().scan_all(&LazyFile::new(file.path().into()), keep).unwrap();
        });
        let (mut at, mut expected) = (0, Vec::new());
        for frame in frames {
            let range = at..at + 64 + frame.body.len();
            at = range.end;
            if bytes.get(range.clone()) == sound.get(range.clone()) {
                expected.push((range.start, frame.body));
            }
        }
        prop_assert_eq!(found, expected);
    }
}

proptest! {
    #![proptest_config(config(10))]

    #[test]
    fn a_hostile_manifest_does_not_harm_the_step_before_it(edits in edits()) {
        let run = tempfile::tempdir().unwrap();
        frugally(|| {
            land(run.path(), vec![step(0, &vec![]), step(1, &edits)]).seal_everything().unwrap();
            let (catalog, mut out) = (Catalog::new(run.path().into(), None), [9; 32]);
            assert!(catalog.timeline().unwrap().launches[0].status.damage.is_empty());
            catalog.read(&Slice { steps: vec![0], ..slice() }, &mut out).unwrap();
            assert_eq!(out, [0; 32]);
        });
    }

    #[test]
    fn steps_land_once_in_any_order_and_across_crashes(rounds in vec(vec(0..8_u64, 0..6), 0..4)) {
        let run = tempfile::tempdir().unwrap();
        let frames = |numbers: &[u64]| numbers.iter().map(|&number| step(number, &vec![])).collect();
        for (round, numbers) in rounds.iter().enumerate() {
            let mut landing = land(run.path(), frames(numbers));
            prop_assert_eq!(landing.stored.len(), numbers.len());
            if round % 2 == 1 {
                landing.seal_everything().unwrap();
            }
        }
        land(run.path(), frames(&[7, 6, 5, 4, 3, 2, 1, 0])).seal_everything().unwrap();
        let (catalog, mut out) = (Catalog::new(run.path().into(), None), [9; 8 * 32]);
        prop_assert_eq!(catalog.timeline().unwrap().steps().count(), 8);
        catalog.read(&Slice { steps: (0..8).collect(), ..slice() }, &mut out).unwrap();
        prop_assert!(out.iter().enumerate().all(|(at, &byte)| usize::from(byte) == at / 32));
    }
}
