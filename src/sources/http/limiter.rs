//! Divides a limited amount among holders, so that none can take it all.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

/// A holder may have no more than it leaves free: alone it gets half, and beside `n` greedy others, `1 / (n + 2)`. A
/// holder with a single claim may take all that is free, or a large claim would never fit.
pub struct FairLimiter<K> {
    max_claims: usize,
    usage: Mutex<Usage<K>>,
}

struct Usage<K> {
    free: u64,
    /// Only holders with at least one claim are listed.
    shares: HashMap<K, Share>,
}

#[derive(Default)]
struct Share {
    claims: usize,
    amount: u64,
}

/// An amount that is held until this is dropped.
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
    /// `max_claims` is for each holder.
    pub fn new(total: u64, max_claims: usize) -> Arc<Self> {
        Arc::new(Self { max_claims, usage: Mutex::new(Usage { free: total, shares: HashMap::default() }) })
    }

    pub fn claim(self: &Arc<Self>, holder: K, amount: u64) -> Result<Claim<K>, Shortage> {
        let claims = {
            let mut usage = self.usage();
            let share = usage.shares.entry(holder.clone()).or_default();
            share.claims += 1;
            share.claims
        };
        let mut claim = Claim { shares: Arc::clone(self), holder, amount: 0 };
        if claims > self.max_claims { Err(Shortage::Own) } else { claim.resize(amount).map(|()| claim) }
    }
}

impl<K> FairLimiter<K> {
    fn usage(&self) -> MutexGuard<'_, Usage<K>> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Hash + Eq> Claim<K> {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    pub fn resize(&mut self, amount: u64) -> Result<(), Shortage> {
        let Usage { free, shares } = &mut *self.shares.usage();
        let share = shares.get_mut(&self.holder).expect("a claim keeps its holder listed");
        let (left, held) =
            ((*free + self.amount).checked_sub(amount), (share.amount - self.amount).saturating_add(amount));
        if amount > self.amount && share.claims > 1 && left.is_none_or(|left| held > left) {
            return Err(Shortage::Own);
        }
        (*free, share.amount, self.amount) = (left.ok_or(Shortage::General)?, held, amount);
        Ok(())
    }
}

impl<K: Hash + Eq> Drop for Claim<K> {
    fn drop(&mut self) {
        let Usage { free, shares } = &mut *self.shares.usage();
        *free += self.amount;
        if let Some(share) = shares.get_mut(&self.holder) {
            (share.claims, share.amount) = (share.claims - 1, share.amount - self.amount);
            if share.claims == 0 {
                shares.remove(&self.holder);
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
        assert!(shares.usage().shares.is_empty());

        let mut only = shares.claim("a", 1).unwrap();
        assert_eq!([65, 64, 0].map(|amount| only.resize(amount).is_ok()), [false, true, true]);
        assert_eq!(shares.usage().free, 64);
    }
}
