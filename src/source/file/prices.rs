//! Reads a policy's `prices`.

use std::collections::BTreeMap;

use super::{
    salvage,
    shape::{Unread, price::Entry},
};
use crate::{
    source::{Loader, Place},
    usage::Price,
};

pub(super) fn add(loader: &mut Loader<'_>, prices: BTreeMap<String, Unread<Entry>>, at: &Place) {
    for (pattern, entry) in prices {
        let (place, draft) = (at.key(&pattern), &mut loader.draft);
        if pattern.trim().is_empty() {
            draft.problems.error(&place, "name a model, or several with `*`");
        } else if let Some(Entry { input, output, cache_read, cache_write }) =
            salvage::read(entry.0, &place, &mut draft.problems)
        {
            let [read, write] = [cache_read, cache_write].map(|price| price.map(|it| it.0));
            draft.prices.add(&pattern, Price::new(input.0, output.0, read, write));
        }
    }
}
