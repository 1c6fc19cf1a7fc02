//! Progress that follows the consumption of items. An item is done when the next is asked for.

use futures_util::{Stream, StreamExt, stream};
use tandem_mcp_core::protocol::Progress;

use super::{AsyncContext, SyncContext};

pub(super) fn stream<S: Stream>(
    ctx: AsyncContext,
    items: S,
) -> impl Stream<Item = S::Item> + Unpin {
    let start = (ctx, Count::new(items.size_hint()), Box::pin(items));
    Box::pin(stream::unfold(start, |(ctx, mut count, mut items)| async move {
        if let Some(progress) = count.advance() {
            ctx.progress(progress).await;
        }
        Some((items.next().await?, (ctx, count, items)))
    }))
}

pub(super) fn iterator<I: Iterator>(
    ctx: SyncContext,
    mut items: I,
) -> impl Iterator<Item = I::Item> {
    let mut count = Count::new(items.size_hint());
    let next = move || {
        if let Some(progress) = count.advance() {
            ctx.progress(progress);
        }
        items.next()
    };
    std::iter::from_fn(next).fuse()
}

struct Count {
    handed_out: usize,
    total: Option<usize>,
}

impl Count {
    fn new((at_least, at_most): (usize, Option<usize>)) -> Self {
        Self { handed_out: 0, total: at_most.filter(|&most| most == at_least) }
    }

    fn advance(&mut self) -> Option<Progress> {
        let done = self.handed_out;
        self.handed_out += 1;
        (done > 0).then(|| self.total.map_or(Progress::at(done), |total| Progress::of(done, total)))
    }
}
