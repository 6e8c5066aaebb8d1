//! Shows a run's progress: a bar on a terminal, and a line for each epoch, and each tenth of a short run, anywhere.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use wherefore::run::{Event, Stretch};

use super::page::SCORES;
use super::{note, tell};

pub struct Progress {
    bar: ProgressBar,
    pace: String,
    /// The first step that was shown, and when. A resumed run has taken no time over those before it.
    first: Option<(usize, Instant)>,
}

/// A score to three places, or a dash.
pub fn figure(score: Option<f64>) -> String {
    score.map_or("-".into(), |score| format!("{score:.3}"))
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: ProgressBar::no_length().with_style(style), pace: String::new(), first: None }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Note(text) => self.bar.suspend(|| note(&[text])),
            Event::Progress { step, steps, epoch, loss, samples_per_second, .. } => {
                let (first, since) = *self.first.get_or_insert((step, Instant::now()));
                let each =
                    if step > first { since.elapsed().div_f64((step - first) as f64) } else { self.bar.elapsed() };
                let left =
                    Duration::try_from_secs_f64(each.as_secs_f64() * (steps - step) as f64).unwrap_or(Duration::MAX);
                let places = usize::from(samples_per_second < 100.0);
                self.pace = format!("{samples_per_second:.places$} samples/s  {:#} left", HumanDuration(left));
                self.bar.set_length(steps as u64);
                self.bar.set_position(step as u64);
                self.bar.set_message(format!("epoch {epoch}  loss {loss:.4}  {}", self.pace));
            }
            Event::Stretch(Stretch { step, loss, .. }) => {
                self.bar.suspend(|| tell(format_args!("step {step:>3}  loss {loss:.4}  {}", self.pace)));
            }
            Event::Epoch(epoch) => {
                let (number, loss, scores) = (epoch.epoch, epoch.loss, &epoch.development);
                let (auc, f1) = (figure(scores.auc), scores.f1);
                let own =
                    SCORES.iter().filter_map(|(key, name)| Some(format!(" {name} {:.3}", (*scores.other.get(*key)?)?)));
                let (own, pace) = (String::from_iter(own), &self.pace);
                let line = format!("epoch {number:>2}  loss {loss:.4}  development AUC {auc} F1 {f1:.3}{own}  {pace}");
                self.bar.suspend(|| tell(line));
            }
            #[allow(unreachable_patterns, reason = "only outside the library could there be others")]
            _ => {}
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
