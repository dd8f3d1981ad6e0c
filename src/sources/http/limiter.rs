//! Divides a limited amount among holders, so that none can take it all.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

/// A holder may have no more than it leaves free: alone it gets half, and beside `n` others that want all
/// they can get, `1 / (n + 2)`. Its only claim may take whatever is free, or a large one would never fit.
pub struct FairLimiter<K> {
    most_claims: usize,
    ledger: Mutex<Ledger<K>>,
}

struct Ledger<K> {
    free: u64,
    /// Only of those that have a claim.
    holdings: HashMap<K, Holding>,
}

#[derive(Default)]
struct Holding {
    claims: usize,
    amount: u64,
}

/// Given back when it is dropped.
pub struct Claim<K: Hash + Eq> {
    shares: Arc<FairLimiter<K>>,
    holder: K,
    amount: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The holder has its share.
    Own,
    /// Others have taken the rest.
    General,
}

impl<K: Hash + Eq + Clone> FairLimiter<K> {
    /// `most_claims` is for each holder.
    pub fn new(total: u64, most_claims: usize) -> Arc<Self> {
        Arc::new(Self {
            most_claims,
            ledger: Mutex::new(Ledger { free: total, holdings: HashMap::default() }),
        })
    }

    pub fn claim(self: &Arc<Self>, holder: K, amount: u64) -> Result<Claim<K>, Shortage> {
        let claims = {
            let mut ledger = self.ledger();
            let holding = ledger.holdings.entry(holder.clone()).or_default();
            holding.claims += 1;
            holding.claims
        };
        let mut claim = Claim { shares: Arc::clone(self), holder, amount: 0 };
        if claims > self.most_claims { Err(Shortage::Own) } else { claim.resize(amount).map(|()| claim) }
    }
}

impl<K> FairLimiter<K> {
    fn ledger(&self) -> MutexGuard<'_, Ledger<K>> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Hash + Eq> Claim<K> {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    pub fn resize(&mut self, amount: u64) -> Result<(), Shortage> {
        let Ledger { free, holdings } = &mut *self.shares.ledger();
        let holding = holdings.get_mut(&self.holder).expect("a claim keeps its holder listed");
        let (left, held) = (
            (*free + self.amount).checked_sub(amount),
            (holding.amount - self.amount).saturating_add(amount),
        );
        if amount > self.amount && holding.claims > 1 && left.is_none_or(|left| held > left) {
            return Err(Shortage::Own);
        }
        (*free, holding.amount, self.amount) = (left.ok_or(Shortage::General)?, held, amount);
        Ok(())
    }
}

impl<K: Hash + Eq> Drop for Claim<K> {
    fn drop(&mut self) {
        let Ledger { free, holdings } = &mut *self.shares.ledger();
        *free += self.amount;
        if let Some(holding) = holdings.get_mut(&self.holder) {
            (holding.claims, holding.amount) = (holding.claims - 1, holding.amount - self.amount);
            if holding.claims == 0 {
                holdings.remove(&self.holder);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_holder_leaves_as_much_as_it_takes() {
        let shares = FairLimiter::new(64, usize::MAX);
        let grab = |holder| Vec::from_iter(std::iter::from_fn(|| shares.claim(holder, 1).ok()));
        let held = ["a", "b", "c"].map(grab);
        assert_eq!(held.each_ref().map(Vec::len), [32, 16, 8]);
        assert_eq!(shares.claim("a", 1).err(), Some(Shortage::Own));
        assert_eq!(shares.claim("d", 9).err(), Some(Shortage::General));
        drop(held);
        assert!(shares.ledger().holdings.is_empty());

        let mut only = shares.claim("a", 1).unwrap();
        assert_eq!([65, 64, 0].map(|amount| only.resize(amount).is_ok()), [false, true, true]);
        assert_eq!(shares.ledger().free, 64);
    }
}
