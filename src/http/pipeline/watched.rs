//! A compressed reply whose stages only watch. The client gets each piece as it was sent, even if
//! it cannot be decoded.

use std::io;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Body;

use super::{Coding, Pipeline, codec::Decoder};

struct Watchers {
    decoder: Decoder,
    stages: Pipeline,
}

pub fn run<B>(coding: Coding, body: B, stages: Pipeline) -> UnsyncBoxBody<Bytes, io::Error>
where
    B: Body<Data = Bytes, Error = io::Error> + Send + Unpin + 'static,
{
    let watchers = Some(Watchers { decoder: Decoder::new(coding), stages });
    let frames = stream::try_unfold((body, watchers), async |(mut body, mut watchers)| {
        let frame = body.frame().await.transpose()?;
        let coded = frame.as_ref().and_then(|frame| frame.data_ref());
        // A body that has given its whole length is not polled again.
        let is_last = coded.is_none() || body.is_end_stream();
        if let Some(watching) = &mut watchers
            && (watching.show(coded.cloned().unwrap_or_default(), is_last).await.is_err()
                || is_last)
        {
            watchers = None;
        }
        Ok::<_, io::Error>(frame.map(|frame| (frame, (body, watchers))))
    });
    StreamBody::new(frames).boxed_unsync()
}

impl Watchers {
    async fn show(&mut self, coded: Bytes, is_last: bool) -> io::Result<()> {
        self.decoder.feed(coded);
        let mut steps = 0_u32;
        while let Some(piece) = self.decoder.next()? {
            self.stages.push(piece)?;
            steps += 1;
            // Other requests share this thread, and a few bytes can decode to gigabytes.
            if steps.is_multiple_of(4) {
                tokio::task::yield_now().await;
            }
        }
        if is_last {
            self.decoder.finish()?;
            self.stages.finish(Bytes::new())?;
        }
        Ok(())
    }
}
