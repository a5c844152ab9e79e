//! Where on the host each line with `io=xdp` is, and whether they can all be read there.

use crate::feed::Feed;
use crate::sys::udp::{self, Endpoint};
use crate::sys::xdp::{self, Device, Refusal, Rule, SLOTS};

/// A line's device, and the rule that picks its frames there.
pub(in crate::feed::receive) struct Site {
    pub device: Device,
    pub rule: Rule,
}

impl Site {
    /// `None` if the line has no `io=xdp`, or no interface, which joining it reports.
    fn of(endpoint: &Endpoint) -> Option<Result<Self, Refusal>> {
        let index = endpoint.is_xdp.then(|| udp::current_interface(endpoint).ok())???;
        Some(Self::on(index, endpoint))
    }

    pub(in crate::feed::receive) fn on(
        interface_index: u32,
        endpoint: &Endpoint,
    ) -> Result<Self, Refusal> {
        let (device, tags) = Device::under(interface_index)?;
        let destination = (endpoint.address.ip(), endpoint.address.port()).into();
        Ok(Self { device, rule: Rule { tags, destination, source: endpoint.source } })
    }
}

/// The sites of some feeds' lines, as far as they have any now.
pub(in crate::feed::receive) struct Survey<'f> {
    feeds: &'f [Feed],
    sites: Vec<(&'f Feed, Site)>,
    default_buffer_bytes: usize,
}

impl<'f> Survey<'f> {
    pub(in crate::feed::receive) fn new(feeds: &'f [Feed], default_buffer_bytes: usize) -> Self {
        let sites = lines(feeds).filter_map(|(feed, it)| Some((feed, Site::of(it)?.ok()?)));
        Self { feeds, sites: sites.collect(), default_buffer_bytes }
    }

    /// The largest `buffer` of the lines on a device.
    pub(in crate::feed::receive) fn buffer_bytes(&self, device: &Device) -> usize {
        let wish = |feed: &Feed| feed.endpoint().buffer_bytes.unwrap_or(self.default_buffer_bytes);
        self.on(device.index).map(|(feed, _)| wish(feed)).max().unwrap_or(self.default_buffer_bytes)
    }

    pub(in crate::feed::receive) fn device_indexes(
        &self,
        feed: &Feed,
    ) -> impl Iterator<Item = u32> {
        let own = self.sites.iter().filter(|(owner, _)| owner.name() == feed.name());
        own.map(|(_, site)| site.device.index)
    }

    /// The feed, and those that share a device with it, if only through others.
    pub(in crate::feed::receive) fn companions(&self, feed: &'f Feed) -> Vec<&'f Feed> {
        let (mut feeds, mut devices, mut visited) = (vec![feed], Vec::new(), 0);
        while let Some(feed) = feeds.get(visited).copied() {
            for index in self.device_indexes(feed) {
                if !devices.contains(&index) {
                    devices.push(index);
                    feeds.extend(self.on(index).map(|&(feed, _)| feed));
                }
            }
            visited += 1;
        }
        feeds
    }

    /// Refuses lines that cannot be read beside each other.
    pub(in crate::feed::receive) fn check(&self) -> Result<(), (&'f Feed, Refusal)> {
        for (feed, line) in lines(self.feeds).filter(|(_, line)| line.is_xdp) {
            self.check_line(line).map_err(|refusal| (feed, refusal))?;
        }
        match self.sites.iter().find(|(_, site)| self.on(site.device.index).count() > SLOTS) {
            Some((feed, site)) => {
                let problem = format!("{} has more than {SLOTS} such lines", site.device.name);
                Err((feed, Refusal::new(problem, "remove io=xdp from the quietest")))
            }
            None => Ok(()),
        }
    }

    /// Refuses a line that would take another's frames.
    pub(in crate::feed::receive) fn check_line(&self, line: &Endpoint) -> Result<(), Refusal> {
        let starved = |(feed, other)| Some((feed, starvation(line, other)?));
        let Some((other, cure)) = lines(self.feeds).find_map(starved) else { return Ok(()) };
        let (address, other): (_, &Feed) = (line.address, other);
        Err(Refusal::new(
            format!("it would take {address} away from feed {:?}", other.name()),
            cure,
        ))
    }

    fn on(&self, device_index: u32) -> impl Iterator<Item = &(&'f Feed, Site)> {
        self.sites.iter().filter(move |(_, site)| site.device.index == device_index)
    }

    fn devices(&self) -> Vec<(&'f Feed, &Device)> {
        let mut devices: Vec<_> = self.sites.iter().map(|(feed, it)| (*feed, &it.device)).collect();
        devices.sort_by_key(|(_, device)| device.index);
        devices.dedup_by_key(|(_, device)| device.index);
        devices
    }
}

/// What would keep these feeds from AF_XDP, found without attaching anything. The flag says whether
/// it surely would: a program on a device may be that of the server which is to be reloaded.
pub(crate) fn xdp_obstacles(feeds: &[Feed], default_buffer_bytes: usize) -> Vec<(Refusal, bool)> {
    let Some(first) = feeds.iter().find(|feed| feed.is_xdp()) else { return Vec::new() };
    let survey = Survey::new(feeds, default_buffer_bytes);
    let devices = survey.devices();
    let locked_bytes = devices.iter().map(|(_, device)| {
        device.geometry(survey.buffer_bytes(device)).locked_bytes() * device.queues() as usize
    });
    let process = [
        xdp::check_process().and_then(|()| xdp::check_bpf()),
        xdp::check_locked_memory(locked_bytes.sum()),
    ];
    let process = process.into_iter().filter_map(|outcome| Some((first, outcome.err()?)));
    let unusable = lines(feeds).filter_map(|(feed, it)| Some((feed, Site::of(it)?.err()?)));
    let sure = process.chain(unusable).chain(survey.check().err()).map(|it| (it, true));
    let taken = devices.iter().filter_map(|&(feed, device)| {
        let Refusal { problem, cure } = Refusal::if_taken(device)?;
        let cure = format!("none if this server is running; else {cure}");
        Some(((feed, Refusal { problem, cure }), false))
    });
    let mut all: Vec<_> =
        sure.chain(taken).map(|((feed, it), is_sure)| (of_feed(feed, it), is_sure)).collect();
    all.dedup();
    all
}

pub(in crate::feed::receive) fn of_feed(feed: &Feed, refusal: Refusal) -> Refusal {
    let problem = format!("feed {:?} cannot use io=xdp: {}", feed.name(), refusal.problem);
    Refusal { problem, ..refusal }
}

fn lines(feeds: &[Feed]) -> impl Iterator<Item = (&Feed, &Endpoint)> {
    feeds.iter().flat_map(|feed| feed.lines().map(move |(_, endpoint)| (feed, endpoint)))
}

/// A frame goes to one place. Lines with the same rule share it, and no others can. Returns the cure
/// if `line` would take frames from `other`.
fn starvation(line: &Endpoint, other: &Endpoint) -> Option<&'static str> {
    let overlaps = line.address == other.address
        && line.source.zip(other.source).is_none_or(|(ours, theirs)| ours == theirs);
    let interface = |endpoint| udp::current_interface(endpoint).ok().flatten();
    let (ours, theirs) =
        (line.is_xdp && overlaps).then(|| interface(line).zip(interface(other)))??;
    if ours == theirs {
        let shares = other.is_xdp && other.source == line.source;
        return (!shares).then_some("give both io=xdp and the same source");
    }
    xdp::shares_frames_with(theirs, ours).then_some("give both the same iface, or remove io=xdp")
}
