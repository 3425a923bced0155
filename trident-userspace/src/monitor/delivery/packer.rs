//! The thread that turns summaries into the bytes of their files, and puts those into the spool.
//!
//! It never touches the summaries' folder, so it keeps up with the jobs however slow that is.

use std::time::{Duration, Instant};

use trident_store::recording::Images;

use super::{
    courier::{Draft, Mailbox, Parcel},
    name,
    spool::{Held, Spool},
};

pub struct Packer<'a> {
    mailbox: &'a Mailbox,
    images: Images,
    spool: Spool,
}

impl<'a> Packer<'a> {
    pub fn new(mailbox: &'a Mailbox) -> Self {
        Self { mailbox, images: Images::default(), spool: Spool::in_temporary_folders() }
    }

    pub fn run(mut self) {
        loop {
            self.mailbox.wait(Duration::MAX, |shared| shared.ending || !shared.drafts.is_empty());
            let Some(draft) = self.mailbox.lock().drafts.pop_front() else { return };
            let (bytes, is_last) = (draft.bytes(), draft.records.is_some());
            let parcel = self.pack(draft);
            self.mailbox.change(|shared| {
                match parcel {
                    Ok(parcel) => shared.queue.push_back(parcel),
                    Err(why) if is_last => shared.lose(why),
                    // A running job's next summary is its next try.
                    Err(_) => {}
                }
                shared.draft_bytes -= bytes;
                shared.handled += 1;
            });
        }
    }

    fn pack(&mut self, draft: Draft) -> Result<Parcel, String> {
        let Draft { address, receipt, text, json, records } = draft;
        let image = records.map(|records| self.images.of(&records)).transpose();
        let image = image.map_err(|error| format!("cannot make its recording: {error:#}"))?;
        let is_last = image.is_some();
        // The recording last, as it tells a reader that the others are final.
        let files = [(name::TEXT, text), (name::JSON, json)].into_iter();
        let files = files.chain(image.map(|image| (name::RECORDING, image)));
        let files = files.map(|(kind, bytes)| Some((kind, self.hold(&bytes, is_last)?)));
        let files = files.collect::<Option<_>>().ok_or_else(|| self.no_room())?;
        Ok(Parcel { address, receipt, files, is_last, made: Instant::now() })
    }

    /// To `make_room`, it gives up those of the owner who has the most that could not be written.
    fn hold(&mut self, bytes: &[u8], make_room: bool) -> Option<Held> {
        loop {
            let held = self.spool.hold(bytes);
            if held.is_some() || !make_room {
                return held;
            }
            let mut shared = self.mailbox.lock();
            let most = shared.failed.values_mut().max_by_key(|own| own.len());
            let oldest = most?.pop_front()?;
            shared.lose(self.no_room());
            drop(shared);
            drop(oldest);
        }
    }

    fn no_room(&self) -> String {
        let top = self.mailbox.top.display();
        format!("neither memory nor /var/tmp has room for more that wait for {top}")
    }
}
