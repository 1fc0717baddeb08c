//! How far each webhook has come, and its dead letters.

use std::sync::Arc;

use hexhail_protocol::{Name, oversight::*};

use super::{Class, Command, check_limit};
use crate::{
    books::{Books, Halt},
    record::{Filed, Stored, WebhookCursor},
};

/// For one webhook in one shard. Past it the webhook's cursor waits, so nothing is lost.
const DEAD_LETTERS_MAX: usize = 10_000;

/// Records what a webhook's courier has done, and tells it what there is to do.
#[derive(Clone)]
pub struct Progress {
    pub webhook: Name,
    /// By market, the last event before which nothing is left but `failed`.
    pub cursors: Vec<(Name, u64)>,
    pub failed: Vec<DeadLetter>,
    /// Dead letters that have now been taken.
    pub replayed: Vec<(Name, u64)>,
}

pub struct Errands {
    /// False if there is no room for `failed`, in which case no cursor has moved.
    pub recorded: bool,
    /// Each market's cursor, and its last event.
    pub markets: Vec<(Name, u64, u64)>,
    pub replays: Vec<Arc<DeadLetter>>,
    pub position: u64,
}

impl Command for Progress {
    type Output = Errands;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Errands, Halt> {
        let webhook = &self.webhook;
        for (market, seq) in self.replayed.iter().cloned() {
            books.write(DeadLetter::key((webhook.clone(), market, seq)), None);
        }
        let letters = &books.live().dead_letters;
        let (again, new): (Vec<_>, Vec<_>) =
            self.failed.iter().partition(|letter| letters.contains_key(&letter.id()));
        let kept = || letters.keys().filter(|(of, ..)| of == webhook).count();
        let recorded = new.is_empty() || kept() + new.len() <= DEAD_LETTERS_MAX;
        for letter in again.into_iter().chain(new.into_iter().filter(|_| recorded)) {
            books.put(letter.clone());
        }
        for (market, seq) in self.cursors.iter().filter(|_| recorded).cloned() {
            let cursor = WebhookCursor { webhook: webhook.clone(), market, seq };
            if books.live().webhook_cursors.get(&cursor.id()).is_some_and(|old| old.seq < seq) {
                books.put(cursor);
            }
        }
        let live = books.live();
        let cursors = live.webhook_cursors.values().filter(|cursor| cursor.webhook == *webhook);
        let replays =
            live.dead_letters.values().filter(|it| it.replaying && it.webhook == *webhook);
        Ok(Errands {
            recorded,
            markets: cursors
                .map(|c| (c.market.clone(), c.seq, books.market(&c.market).seq))
                .collect(),
            replays: replays.cloned().collect(),
            position: books.position(),
        })
    }
}

impl Command for ListLetters {
    type Output = Vec<Arc<DeadLetter>>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        let after = self.after.as_ref().map(|(webhook, seq)| (webhook, *seq));
        let letters = books.live().dead_letters.values();
        let later =
            letters.filter(|it| it.market == self.market && Some((&it.webhook, it.seq)) > after);
        Ok(later.take(check_limit(self.limit)?).cloned().collect())
    }
}

impl Command for SortLetters {
    type Output = LetterCount;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<LetterCount, Halt> {
        let LetterChoice { webhook, seq } = &self.choice;
        let chosen = books.live().dead_letters.values().filter(|letter| {
            letter.market == self.market
                && webhook.as_ref().is_none_or(|webhook| letter.webhook == *webhook)
                && seq.is_none_or(|seq| letter.seq == seq)
        });
        let chosen: Vec<_> = chosen.cloned().collect();
        for letter in &chosen {
            match self.replay {
                true => drop(books.put(DeadLetter { replaying: true, ..(**letter).clone() })),
                false => books.write(DeadLetter::key(letter.id()), None),
            }
        }
        Ok(LetterCount { count: chosen.len() as u64 })
    }
}
