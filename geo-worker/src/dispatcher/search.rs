//! A dispatcher's searches for cars, which its rounds, quotes and surge share.

use hexhail_protocol::{
    nearby::{Found, Search},
    worker::Among,
};

use super::desk::Desk;

/// Searches go out in parts, which a worker can take between pings, and with a deadline each.
const SEARCH_HITS_MAX: usize = 8192;

impl Desk {
    /// An answer for each search. One that failed is `partial`.
    pub async fn search(&self, among: Among, mut searches: &[Search]) -> Vec<Found> {
        let mut found = Vec::with_capacity(searches.len());
        while !searches.is_empty() {
            let mut hits = 0;
            let fits = |search: &&Search| {
                hits += usize::from(search.limit);
                hits <= SEARCH_HITS_MAX
            };
            let part;
            (part, searches) = searches.split_at(searches.iter().take_while(fits).count());
            match self.worker.router.search_among(among, &self.market, part).await {
                Ok(answers) => found.extend(answers),
                Err(_) => {
                    found.resize(found.len() + part.len(), Found { hits: vec![], partial: true })
                }
            }
        }
        found
    }
}
