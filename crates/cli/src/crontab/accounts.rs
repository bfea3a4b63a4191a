//! The host's user accounts, which supply a job's user name and home directory.

use std::collections::HashMap;

use batchwarden::{Error, Result};

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub home: String,
}

pub struct Accounts {
    homes: HashMap<String, String>,
    own_name: Option<String>,
}

impl Accounts {
    pub fn read_from_host() -> Self {
        let (mut homes, mut own_name) = (HashMap::new(), None);
        let own_id = rustix::process::getuid().as_raw().to_string();
        for line in std::fs::read_to_string("/etc/passwd").unwrap_or_default().lines() {
            if let [name, _, id, _, _, home, ..] = line.split(':').collect::<Vec<_>>()[..] {
                homes.insert(name.to_owned(), home.to_owned());
                if id == own_id {
                    own_name.get_or_insert(name.to_owned());
                }
            }
        }
        // A user from a directory service is not in the file.
        Self { homes, own_name: own_name.or_else(|| std::env::var("LOGNAME").ok()) }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.homes.contains_key(name)
    }

    pub fn get_home(&self, name: &str) -> Option<&str> {
        self.homes.get(name).map(String::as_str)
    }

    /// Returns the account named `requested_name`, or else the current user's.
    pub fn resolve_owner(&self, requested_name: Option<&str>) -> Result<Account> {
        let name = requested_name.or(self.own_name.as_deref());
        let name =
            name.ok_or_else(|| Error::invalid("the current uid has no user name; set LOGNAME"))?;
        let own_home =
            std::env::var("HOME").ok().filter(|_| self.own_name.as_deref() == Some(name));
        let home = own_home.or_else(|| self.homes.get(name).cloned()).ok_or_else(|| {
            Error::invalid(format!("/etc/passwd has no user {name:?}; run the import as that user"))
        })?;
        Ok(Account { name: name.to_owned(), home })
    }
}
