//! Pagination.

use askama::Template;

use super::{PageContext, format, links};

#[derive(Template)]
#[template(path = "parts/pager.html")]
pub struct Pager {
    range_label: String,
    /// The label and URL of each link.
    steps: Vec<(&'static str, String)>,
}

impl Pager {
    /// The number of items per page.
    pub const SIZE: usize = 50;

    /// Reduces `items` to the 1-based `page`, which is clamped to the valid range.
    pub fn paginate<T>(frame: &PageContext, items: &mut Vec<T>, page: usize) -> Self {
        let total = items.len();
        let pages = total.div_ceil(Self::SIZE).max(1);
        let page = page.clamp(1, pages);
        let (first, last) = ((page - 1) * Self::SIZE, (page * Self::SIZE).min(total));
        items.truncate(last);
        items.drain(..first);
        let steps = [("Previous", page - 1), ("Next", page + 1)].into_iter();
        let steps = steps.filter(|(_, page)| (1..=pages).contains(page));
        let [first, last, total] = [first + 1, last, total].map(format::count);
        Self {
            range_label: format!("{first} to {last} of {total}"),
            steps: steps.map(|(label, page)| (label, frame.build_url("page", page))).collect(),
        }
    }

    /// Keyset pagination by descending id. `items` must have been read with a limit of `SIZE + 1`.
    pub fn paginate_by_id<T>(frame: &PageContext, items: &mut Vec<T>, id: fn(&T) -> i64) -> Self {
        let newest = links::remove_param(&frame.uri, "before");
        let newest = (frame.uri != *newest).then_some(("Newest", newest));
        let older = (items.len() > Self::SIZE)
            .then(|| ("Older", frame.build_url("before", id(&items[Self::SIZE - 1]))));
        items.truncate(Self::SIZE);
        Self { range_label: String::new(), steps: newest.into_iter().chain(older).collect() }
    }
}
