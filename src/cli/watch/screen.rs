//! Draws `watch`: what waits, what was refused, and all traffic.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::Line,
    widgets::{Block, HighlightSpacing, List, ListState, Paragraph, Wrap},
};

use super::{View, queue::Queue, refusals::Refusals};
use crate::{report::Decision, terminal::Printable};

const KEYS: &str = " ↑↓ select   a approve   H approve its host   r reject   q quit";
/// The most rows that the waiting and the refused each take.
const MAX_ROWS: usize = 6;

pub fn draw(frame: &mut Frame<'_>, View { traffic, queue, message }: &View) {
    let recent = &traffic.recent;
    let boxed = |rows: usize| Constraint::Length(rows.clamp(1, MAX_ROWS) as u16 + 2);
    let cut_off = cut_off(queue, frame.area());
    let [waiting, selected, refused, requests, said, keys] =
        frame.area().layout(&Layout::vertical([
            boxed(queue.waiting.found.len()),
            cut_off.as_ref().map_or(Constraint::Length(0), |(_, rows)| Constraint::Length(*rows)),
            boxed(recent.refusals.rows.len()),
            Constraint::Fill(1),
            Constraint::Length(1),
            Constraint::Length(1),
        ]));

    draw_waiting(frame, waiting, queue);
    if let Some((whole, _)) = cut_off {
        frame.render_widget(Paragraph::new(whole).wrap(Wrap { trim: false }).yellow(), selected);
    }
    draw_refused(frame, refused, &recent.refusals);

    let mut title = format!("Traffic: {}", recent.counts);
    if traffic.skipped > 0 {
        title += &format!("; torn or foreign lines skipped: {}", traffic.skipped);
    }
    let lines = recent.requests.iter().map(|(decision, request)| {
        Line::from(request.as_str()).fg(match decision {
            Decision::Allow => Color::Reset,
            Decision::Deny => Color::Red,
            Decision::Error => Color::Magenta,
        })
    });
    let spent = recent.spent.map(|spent| format!(" Models: {spent} ")).unwrap_or_default();
    let block = titled(&title).title_bottom(spent.bold());
    frame.render_widget(List::new(lines).block(block), requests);

    let remarks = queue.waiting.trouble.iter().chain([message]);
    let remarks: String = remarks.map(|remark| format!(" {} ", Printable(remark))).collect();
    frame.render_widget(Line::from(remarks).bold(), said);
    frame.render_widget(Line::from(KEYS).dim(), keys);
}

fn draw_waiting(frame: &mut Frame<'_>, area: Rect, queue: &Queue) {
    let all = &queue.waiting.found;
    let rows = all.iter().map(|pending| format!("{}  {pending}", Printable(&pending.id)));
    let list = List::new(rows)
        .block(titled(&format!("Waiting: {}", all.len())))
        .fg(if all.is_empty() { Color::Reset } else { Color::Yellow });
    draw_list(frame, area, list, queue.position());
}

fn draw_refused(frame: &mut Frame<'_>, area: Rect, refusals: &Refusals) {
    let rows = refusals.rows.iter().map(|(refused, count)| format!("{count:>3}  {}", refused.text));
    let selected = refusals.position();
    let title = match selected.and_then(|row| refusals.rows[row].0.allowance.as_ref()) {
        Some(allowance) => format!("Refused: Tab selects, A allows {allowance}"),
        None => "Refused".to_owned(),
    };
    draw_list(frame, area, List::new(rows).block(titled(&title)), selected);
}

fn draw_list(frame: &mut Frame<'_>, area: Rect, list: List<'_>, selected: Option<usize>) {
    let list = list
        .highlight_symbol("> ")
        .highlight_spacing(HighlightSpacing::Always)
        .highlight_style(Style::new().reversed());
    let mut state = ListState::default().with_selected(selected);
    frame.render_stateful_widget(list, area, &mut state);
}

/// The selected request and the rows that it needs, if its own row cannot show all of it.
fn cut_off(queue: &Queue, screen: Rect) -> Option<(String, u16)> {
    const BORDERS_MARK_AND_ID: usize = 14;
    let whole = queue.waiting.found[queue.position()?].to_string();
    let (length, width) = (Line::from(whole.as_str()).width(), usize::from(screen.width).max(1));
    // Wrapping at a space can leave the rest of a row empty.
    let rows = (length.div_ceil(width) + 1).min(usize::from(screen.height / 2));
    (length + BORDERS_MARK_AND_ID > width).then_some((whole, rows as u16))
}

fn titled(title: &str) -> Block<'static> {
    Block::bordered().title(format!(" {title} ").bold())
}
