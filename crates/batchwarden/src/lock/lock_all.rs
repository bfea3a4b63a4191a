//! Acquiring several locks in one call.

use super::{Acquired, Guard, Lock, Outcome, Wait, request::acquire_guard};
use crate::{Error, Result, Warden};

impl Warden {
    /// Acquires all of `locks` or none, within one `wait`. They are acquired and returned in name
    /// order, so two callers cannot deadlock on them whatever order each passes.
    pub async fn lock_all(
        &self,
        locks: impl IntoIterator<Item = Lock>,
        wait: Wait,
    ) -> Result<Acquired<Vec<Guard>>> {
        let mut requests =
            locks.into_iter().map(|lock| lock.request).collect::<Result<Vec<_>>>()?;
        requests.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(pair) = requests.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let message = format!("the lock {} is requested twice", pair[0].name);
            return Err(Error::invalid(message).with_hint("request it once, in the stronger mode"));
        }
        let (deadline, mut guards) = (wait.begin(), Vec::<Guard>::new());
        for mut request in requests {
            let name = request.name.clone();
            request.within.extend(guards.iter().map(Guard::holder));
            let outcome = acquire_guard(&self.store, request, deadline).await?;
            let outcome = outcome.map(|guard| guards.push(guard));
            if !matches!(outcome, Outcome::Done(())) {
                for guard in guards {
                    guard.release().await?;
                }
                return outcome.map(|()| Vec::new()).into_acquired(&self.store, &name).await;
            }
        }
        Ok(Acquired::Granted(guards))
    }
}
