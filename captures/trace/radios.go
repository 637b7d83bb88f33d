package trace

import (
	"cmp"
	"slices"

	"hilrig/captures/air"
	"hilrig/captures/pcap"
)

// Radio summarises one radio interface. A frame with a bad checksum counts in the
// totals and its channel, but its type and addresses are not believed.
type Radio struct {
	Interface string `json:"interface"`
	Radio     string `json:"radio"`
	RadioCounts
	Types     map[string]uint64 `json:"types"`
	Channels  []Channel         `json:"channels"`
	Addresses []Station         `json:"addresses"` // the busiest first
}

// RadioCounts is an account of some radio frames.
type RadioCounts struct {
	Frames       uint64 `json:"frames"`
	BadChecksums uint64 `json:"bad_checksums"`
	Retries      uint64 `json:"retries"`
	// Gaps counts jumps in a transmitter's numbers, and Missed the frames that they skip.
	Gaps   uint64 `json:"gaps"`
	Missed uint64 `json:"missed"`
	Signal Signal `json:"signal_dbm,omitzero"`
}

// Signal is the strength of the frames that give one, in dBm.
type Signal struct {
	Frames uint64  `json:"frames"`
	Min    float64 `json:"min"`
	Mean   float64 `json:"mean"`
	Max    float64 `json:"max"`
}

// Channel is the frames on one channel.
type Channel struct {
	Channel int     `json:"channel"` // -1 where only a frequency is given
	MHz     float64 `json:"mhz,omitempty"`
	RadioCounts
}

// Station is the frames from one address, and the number sent to it.
type Station struct {
	Address string `json:"address"`
	RadioCounts
	Received uint64 `json:"received"`
}

type radio struct {
	Radio
	frame    air.Frame
	channels map[channelKey]*Channel
	stations map[air.Address]*Station
	numbers  map[numberKey]int // the last of each counter
}

type channelKey struct {
	channel   int
	frequency uint32
}

type numberKey struct {
	source  air.Address
	counter uint64
}

func (a *analysis) radioFrame(p *port, record *pcap.Record) {
	if p.radio == nil {
		p.radio = &radio{
			Radio:    Radio{Interface: p.Name, Radio: p.Kind, Types: map[string]uint64{}},
			channels: map[channelKey]*Channel{}, stations: map[air.Address]*Station{}, numbers: map[numberKey]int{},
		}
	}
	r, f := p.radio, &p.radio.frame
	f.Decode(p.LinkType, record.Data, record.Length)
	retry, missed := false, 0
	if !f.BadChecksum {
		r.Types[f.Type]++
		from := a.station(r, f.Source)
		if retry = f.Retry; from != nil {
			retry, missed = r.follow(f)
			from.add(f, retry, missed)
		}
		if to := a.station(r, f.Dest); to != nil {
			to.Received++
		}
	}
	r.add(f, retry, missed)
	key := channelKey{f.Channel, f.Frequency}
	if r.channels[key] == nil && key != (channelKey{air.None, 0}) && a.roomForRadio() {
		r.channels[key] = &Channel{Channel: f.Channel, MHz: float64(f.Frequency) / 1000}
	}
	if c := r.channels[key]; c != nil {
		c.add(f, retry, missed)
	}
}

func (a *analysis) roomForRadio() bool {
	if a.addresses == MaxAddresses {
		a.over["sightings of radio addresses and channels are beyond those tracked"]++
		return false
	}
	a.addresses++
	return true
}

func (a *analysis) station(r *radio, address air.Address) *Station {
	s := r.stations[address]
	if s == nil && address != (air.Address{}) && a.roomForRadio() {
		s = &Station{Address: address.String()}
		r.stations[address] = s
	}
	return s
}

// follow compares a frame's number with its transmitter's last.
func (r *radio) follow(f *air.Frame) (retry bool, missed int) {
	key := numberKey{f.Source, f.Counter}
	last, known := r.numbers[key]
	if f.Sequence == air.None || !known && len(r.numbers) == 4*MaxAddresses {
		return f.Retry, 0
	}
	size := 1 << f.SequenceBits
	step := (f.Sequence - last) & (size - 1)
	forward := step <= size/2
	if !known || forward || !f.Retry { // a retry of an older frame moves nothing
		r.numbers[key] = f.Sequence
	}
	if known && forward {
		missed = max(step-1, 0)
	}
	// Wi-Fi flags its retries, and repeats a number for each fragment.
	return f.Retry || known && step == 0 && r.Radio.Radio != air.WiFi, missed
}

func (c *RadioCounts) add(f *air.Frame, retry bool, missed int) {
	if c.Frames++; f.BadChecksum {
		c.BadChecksums++
	}
	if retry {
		c.Retries++
	}
	if missed > 0 {
		c.Gaps++
		c.Missed += uint64(missed)
	}
	if s := &c.Signal; f.HasSignal {
		if s.Frames++; s.Frames == 1 {
			s.Min, s.Max = f.Signal, f.Signal
		}
		s.Min, s.Max = min(s.Min, f.Signal), max(s.Max, f.Signal)
		s.Mean += (f.Signal - s.Mean) / float64(s.Frames)
	}
}

func (r *radio) summary() Radio {
	r.Channels, r.Addresses = []Channel{}, []Station{}
	for _, c := range r.channels {
		r.Channels = append(r.Channels, *c)
	}
	for _, s := range r.stations {
		r.Addresses = append(r.Addresses, *s)
	}
	slices.SortFunc(r.Channels, func(x, y Channel) int { return cmp.Or(cmp.Compare(x.MHz, y.MHz), x.Channel-y.Channel) })
	slices.SortFunc(r.Addresses, func(x, y Station) int {
		return cmp.Or(cmp.Compare(y.Frames, x.Frames), cmp.Compare(y.Received, x.Received), cmp.Compare(x.Address, y.Address))
	})
	return r.Radio
}
