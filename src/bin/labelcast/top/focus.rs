//! What the user has chosen with the keys.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::sample::Client;

const PAGE_ROWS: isize = 20;

#[derive(Default)]
pub struct Focus {
    /// The id of the client under the cursor, since the list keeps changing its order.
    selected: Option<u64>,
    /// The name or the id of the client whose page is shown.
    pub opened: Option<String>,
    /// The cursor on that page.
    pub row: usize,
}

impl Focus {
    pub fn new(opened: Option<String>) -> Self {
        Self { opened, ..Self::default() }
    }

    pub fn place_among(&self, clients: &[Client]) -> Option<usize> {
        clients.iter().position(|client| Some(client.cid) == self.selected)
    }

    /// `rows` are those of the open page. Returns false if the key means to leave.
    pub fn handle_key(&mut self, key: KeyEvent, clients: &[Client], rows: usize) -> bool {
        let step = match key.code {
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace if self.opened.take().is_some() => {
                return true;
            }
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => return false,
            KeyCode::Char('c') => return !key.modifiers.contains(KeyModifiers::CONTROL),
            KeyCode::Enter | KeyCode::Right if self.opened.is_none() => {
                let client = clients.get(self.place_among(clients).unwrap_or(0));
                (self.opened, self.row) = (client.map(|it| it.cid.to_string()), 0);
                return true;
            }
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::PageDown => PAGE_ROWS,
            KeyCode::PageUp => -PAGE_ROWS,
            _ => return true,
        };
        let moved = |place: usize, count: usize| {
            place.saturating_add_signed(step).min(count.saturating_sub(1))
        };
        if self.opened.is_some() {
            self.row = moved(self.row, rows);
        } else {
            let place = self.place_among(clients).map_or(0, |place| moved(place, clients.len()));
            self.selected = clients.get(place).map(|client| client.cid);
        }
        true
    }
}
