//! Targets for what counts the tokens of model calls.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    http::pipeline::Stage,
    usage::{Meter, Price, Prices, Usage},
};

/// A reply passes unchanged, and is charged once, the same however it is cut into pieces.
pub fn usage_reply(input: &[u8]) -> bool {
    let told = alike(|mut meter, step| {
        meter.sending();
        for piece in input.chunks(step) {
            assert_eq!(meter.push(Bytes::copy_from_slice(piece)).expect("it never fails"), piece);
        }
    });
    assert!(told.len() == 1 && told[0].tokens.total() > 0);
    !told[0].is_estimate
}

/// The calls on a WebSocket are charged the same however its bytes are cut into pieces.
pub fn usage_socket(input: &[u8]) -> bool {
    let told = alike(|meter, step| {
        let mut meter = meter.into_socket();
        input.chunks(step).for_each(|piece| meter.push(piece));
    });
    told.iter().any(|usage| !usage.is_estimate)
}

fn alike(feed: impl Fn(Meter, usize)) -> Vec<Usage> {
    let [whole, in_bytes, in_pieces] = [usize::MAX, 1, 7].map(|step| {
        let mut prices = Prices::default();
        prices.add("*", Price::new(1.0, 2.0, None, None));
        let mut meter = Meter::new("model.example", "/v1/responses", prices, || 4);
        let told = Arc::<Mutex<Vec<Usage>>>::default();
        let all = told.clone();
        meter.on_usage(move |usage| all.lock().push(usage.clone()));
        feed(meter, step);
        told.lock().clone()
    });
    assert!(whole == in_bytes && whole == in_pieces);
    whole
}
