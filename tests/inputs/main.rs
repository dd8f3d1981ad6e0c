//! Every form that etcd's log comes in, through the real binary.

mod crashes;
mod damage;
mod files;
mod forms;
mod harness;
mod identity;
mod limits;
mod masking;
mod pastes;
mod properties;
mod spellings;
mod times;
mod versions;
mod wrappers;
