//! The thread that drives one sink, and keeps the collector's side of the contract.

use std::sync::Arc;
use std::time::{Duration, Instant};

use trialtap_rundir::Attempt;

use super::contract::{Batch, Delivery, Interest, Obstacle, Sink};
use super::cursor::Cursor;
use super::mailbox::{Mailbox, News};
use crate::record::RecordReader;

const UNREADABLE_RECORD_RETRY: Duration = Duration::from_millis(500);

pub struct Worker {
    name: &'static str,
    sink: Box<dyn Sink>,
    attempt: Attempt,
    mailbox: Arc<Mailbox>,
    reader: RecordReader,
    /// A batch that the sink has failed to take, and will be offered again.
    refused: Option<Batch>,
    cursor: Cursor,
    saved_cursor: Cursor,
}

impl Worker {
    pub fn new(
        name: &'static str,
        sink: Box<dyn Sink>,
        attempt: Attempt,
        cursor: Cursor,
        mailbox: Arc<Mailbox>,
    ) -> Self {
        Self {
            name,
            sink,
            reader: RecordReader::new(attempt.clone(), cursor.position),
            attempt,
            mailbox,
            refused: None,
            saved_cursor: cursor.clone(),
            cursor,
        }
    }

    pub fn run(mut self) {
        loop {
            let news = self.mailbox.news();
            if news.is_closed {
                return;
            }
            self.mailbox.note_call_begun(Instant::now());
            match self.make_next_call(&news) {
                Ok(true) => self.post_progress(None),
                Ok(false) => self.rest(&news),
                Err(Obstacle { cause, retry_after }) => {
                    self.save_cursor();
                    self.post_progress(Some(cause));
                    self.mailbox.await_news(Some(retry_after), |news| news.is_closed);
                }
            }
        }
    }

    /// Lets the sink send what is due, or else gives it the next batch, or else the ending. False
    /// if there is none of these.
    fn make_next_call(&mut self, news: &News) -> Result<bool, Obstacle> {
        if self.sink.send_due()? {
            self.save_cursor();
            return Ok(true);
        }
        if let Some(batch) = self.next_batch(news)? {
            if let Err(obstacle) = self.sink.write(&batch) {
                self.refused = Some(batch);
                return Err(obstacle);
            }
            self.cursor.position = batch.block.end();
            if let Some(update) = news.update.as_ref().filter(|update| !update.is_urgent) {
                self.sink.show(update);
            }
            if let Some(ending) = &news.ending {
                self.sink.foresee(ending);
            }
            if self.sink.take_has_sent() {
                self.save_cursor();
            }
            return Ok(true);
        }
        match &news.ending {
            Some(ending) if self.cursor.delivery != Delivery::Complete => {
                self.cursor.delivery = self.sink.finish(ending)?;
                self.save_cursor();
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn next_batch(&mut self, news: &News) -> Result<Option<Batch>, Obstacle> {
        if self.refused.is_some() || self.sink.interest() == Interest::OnlyTheEnd {
            return Ok(self.refused.take());
        }
        let block = self.reader.next_block(&news.record_end).map_err(|error| Obstacle {
            cause: error.to_string(),
            retry_after: UNREADABLE_RECORD_RETRY,
        })?;
        Ok(block.map(|block| {
            let has_gaps = block.entry_count() < block.end() - self.cursor.position;
            Batch { block, has_gaps }
        }))
    }

    /// The sink has all that there is. It gets the summary, and sleeps until there is more.
    fn rest(&mut self, news: &News) {
        let call_again_after = news.update.as_ref().and_then(|update| self.sink.show(update));
        if call_again_after == Some(Duration::ZERO) {
            return;
        }
        self.save_cursor();
        let findings = self.sink.findings();
        self.mailbox.post_progress(|progress| {
            progress.handled_edition = news.edition;
            progress.busy_since = None;
            progress.findings = findings;
        });
        self.mailbox.await_news(call_again_after, |latest| latest.edition != news.edition);
    }

    fn save_cursor(&mut self) {
        self.cursor.state = self.sink.saved_state();
        let mut cursor = self.cursor.clone();
        cursor.position = self.sink.held_from().unwrap_or(cursor.position);
        if cursor != self.saved_cursor {
            cursor.save(&self.attempt, self.name);
            self.saved_cursor = cursor;
        }
    }

    fn post_progress(&self, obstacle: Option<String>) {
        let findings = self.sink.findings();
        self.mailbox.post_progress(|progress| {
            progress.calls += u64::from(obstacle.is_none());
            progress.obstacle = obstacle;
            progress.busy_since = None;
            progress.delivery = self.cursor.delivery;
            progress.findings = findings;
        });
    }
}
