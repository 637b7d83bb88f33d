package radio

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"hilrig/devices"
	"hilrig/devices/console"
)

// LoRa is the bench file's keys for a KISS modem's radio.
type LoRa struct {
	// Dialect is meshcore, or empty for a modem that is set up by other means.
	// For that, the other keys only label its frames.
	Dialect         string   `yaml:"dialect"`
	Frequency       float64  `yaml:"frequency"` // in MHz
	Bandwidth       float64  `yaml:"bandwidth"` // in kHz
	SpreadingFactor uint8    `yaml:"spreading_factor"`
	CodingRate      uint8    `yaml:"coding_rate"`
	TxPower         *float64 `yaml:"tx_power"`
	// SyncWord only labels frames. With 0x34 they are decoded as LoRaWAN.
	SyncWord uint8 `yaml:"sync_word"`
}

const meshCore = "meshcore"

// Check reports a mistake in the keys.
func (l LoRa) Check() error {
	within := func(n, least, most float64) bool { return n == 0 || n >= least && n <= most }
	switch {
	case l.Dialect != "" && l.Dialect != meshCore:
		return fmt.Errorf("unknown dialect %q; use meshcore, or leave it out", l.Dialect)
	case !within(l.Frequency, 100, 2500) || !within(l.Bandwidth, 7, 1625):
		return errors.New("give frequency in MHz, such as 869.618, and bandwidth in kHz, such as 62.5")
	case !within(float64(l.SpreadingFactor), 5, 12) || !within(float64(l.CodingRate), 5, 8):
		return errors.New("spreading_factor is from 5 to 12, and coding_rate from 5 to 8")
	case l.Frequency == 0 && (l.Bandwidth != 0 || l.SpreadingFactor != 0 || l.CodingRate != 0):
		return errors.New("bandwidth, spreading_factor and coding_rate need frequency")
	case l.TxPower != nil && (l.Dialect == "" || !(math.Abs(*l.TxPower) <= 40)):
		return errors.New("tx_power is in dBm, up to 40, and needs dialect: meshcore")
	}
	return nil
}

// Tuning is what a run sets.
func (l LoRa) Tuning() devices.Tuning {
	if l.Dialect == "" {
		return devices.Tuning{}
	}
	return devices.Tuning{MHz: l.Frequency, DBm: l.TxPower}
}

// settings lays the keys over a modem's own.
func (l LoRa) settings(mhz float64, s loraState) loraState {
	s.Hz, s.Bandwidth = uint32(math.Round(mhz*1e6)), cmp.Or(uint32(math.Round(l.Bandwidth*1e3)), s.Bandwidth)
	s.Spreading, s.Coding = cmp.Or(l.SpreadingFactor, s.Spreading), cmp.Or(l.CodingRate, s.Coding)
	return s
}

type loraState struct {
	Hz, Bandwidth     uint32
	Spreading, Coding uint8
	DBm               int8
}

// KISS's framing and commands, and then MeshCore's under kissHardware.
const (
	kissEnd      = "\xc0"
	kissEscape   = "\xdb"
	kissData     = 0
	kissHardware = 6

	meshSetRadio = 0x09
	meshSetPower = 0x0a
	meshGetRadio = 0x0b
	meshGetPower = 0x0c
	meshReply    = 0x80
	meshOK       = 0xf0
	meshError    = 0xf1
	meshSent     = 0xf8
	meshSignal   = 0xf9
)

// KISS is a LoRa modem.
type KISS struct {
	wire
	undo[loraState]
	keys LoRa

	synced bool // the reader has seen the start of a frame

	mu      sync.Mutex
	label   loraState      // for its frames
	waiting *devices.Frame // for the report of its signal
}

// OpenKISS connects to the modem, which identity names on this machine.
func OpenKISS(ctx context.Context, dial console.Dial, identity string, keys LoRa) (*KISS, error) {
	k := &KISS{keys: keys, label: keys.settings(keys.Frequency, loraState{})}
	k.identity = identity
	return k, k.connect(ctx, dial, kissEnd[0], k.take)
}

func kissFrame(content ...byte) []byte {
	content = bytes.ReplaceAll(content, []byte(kissEscape), []byte(kissEscape+"\xdd"))
	return slices.Concat([]byte(kissEnd), bytes.ReplaceAll(content, []byte(kissEnd), []byte(kissEscape+"\xdc")), []byte(kissEnd))
}

func kissContent(escaped []byte) (content []byte, whole bool) {
	end, escape := []byte(kissEscape+"\xdc"), []byte(kissEscape+"\xdd")
	whole = bytes.Count(escaped, []byte(kissEscape)) == bytes.Count(escaped, end)+bytes.Count(escaped, escape)
	return bytes.ReplaceAll(bytes.ReplaceAll(escaped, end, []byte(kissEnd)), escape, []byte(kissEscape)), whole
}

// frame puts a LoRaTap header, with no signal yet, before a packet.
func (k *KISS) frame(packet []byte, at time.Time, way devices.Way) *devices.Frame {
	const unknown, step = 255, 125_000
	header := append(be.AppendUint32([]byte{0, 0, 0, 15}, k.label.Hz), byte(k.label.Bandwidth/step), k.label.Spreading, unknown, unknown, unknown, 0, cmp.Or(k.keys.SyncWord, 0x12))
	return &devices.Frame{Time: at, Data: append(header, packet...), Way: way}
}

func (k *KISS) take(record []byte, arrived time.Time) {
	const signalWait, floor = 50 * time.Millisecond, -139
	content, whole := kissContent(record)
	if !k.synced || len(content) == 0 {
		k.synced = true
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.waiting != nil && len(content) == 4 && content[0] == kissHardware && content[1] == meshSignal {
		strength := int(int8(content[3])) - floor
		if int8(content[2]) < 0 { // LoRaTap then counts in quarters
			strength *= 4
		}
		k.waiting.Data[10], k.waiting.Data[13] = byte(min(strength, 254)), content[2]
	}
	switch k.flush(); {
	case !whole:
		k.lose(1)
	case len(content) < 2:
	case content[0] == kissHardware && content[1] != meshSignal:
		k.reply(content[1:])
	case content[0]&0x0f == kissData:
		f := k.frame(content[1:], arrived, devices.Inbound)
		if k.waiting = f; k.keys.Dialect != meshCore {
			k.flush()
			break
		}
		time.AfterFunc(signalWait, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			if k.waiting == f {
				k.flush()
			}
		})
	}
}

func (k *KISS) flush() {
	if k.waiting != nil {
		k.heard(*k.waiting)
		k.waiting = nil
	}
}

// request returns the data of a reply with a given code and size.
func (k *KISS) request(ctx context.Context, limit time.Duration, code byte, size int, content ...byte) ([]byte, error) {
	reply, err := k.ask(ctx, kissFrame(content...), limit, "check the port, and that the modem runs MeshCore's KISS firmware")
	switch {
	case err != nil:
		return nil, err
	case reply[0] == meshError:
		return nil, fmt.Errorf("the modem refuses that with error %x", reply[1:])
	case reply[0] != code || len(reply) <= size:
		return nil, fmt.Errorf("the modem answers with %.20x; check the dialect", reply)
	}
	return reply[1:], nil
}

func (k *KISS) read(ctx context.Context) (s loraState, err error) {
	radio, err := k.request(ctx, patience, meshGetRadio|meshReply, 10, kissHardware, meshGetRadio)
	if err != nil {
		return s, err
	}
	power, err := k.request(ctx, patience, meshGetPower|meshReply, 1, kissHardware, meshGetPower)
	if err != nil {
		return s, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.label = loraState{le.Uint32(radio), le.Uint32(radio[4:]), radio[8], radio[9], int8(power[0])}
	return k.label, nil
}

// become leaves the frequency alone for a state that has none, as a modem's has until it is first set.
func (k *KISS) become(ctx context.Context, want loraState) error {
	now, err := k.read(ctx)
	if err == nil && want.DBm != now.DBm {
		_, err = k.request(ctx, patience, meshOK, 0, kissHardware, meshSetPower, byte(want.DBm))
	}
	if now.DBm = want.DBm; err == nil && want != now && want.Hz != 0 {
		content := le.AppendUint32(le.AppendUint32([]byte{kissHardware, meshSetRadio}, want.Hz), want.Bandwidth)
		_, err = k.request(ctx, patience, meshOK, 0, append(content, want.Spreading, want.Coding)...)
	}
	return err
}

func (k *KISS) Tune(ctx context.Context, change devices.Tuning) (devices.Tuning, error) {
	if k.keys.Dialect != meshCore {
		return devices.Tuning{MHz: k.keys.Frequency}, Only(change)
	} else if err := Only(change, "frequency", "tx_power"); err != nil {
		return devices.Tuning{}, err
	}
	now, err := k.read(ctx)
	want := now
	if change.MHz != 0 {
		want = k.keys.settings(change.MHz, now)
	}
	if change.DBm != nil {
		want.DBm = int8(math.Round(*change.DBm))
	}
	if err == nil && change.MHz != 0 {
		err = LoRa{Frequency: change.MHz}.Check()
		if want.Bandwidth == 0 || want.Spreading == 0 || want.Coding == 0 {
			err = errors.New("the modem has no settings yet; give it bandwidth, spreading_factor and coding_rate in the bench file")
		}
	}
	if err == nil && want != now {
		if err = k.note(now, nil); err == nil {
			err = k.become(ctx, want)
		}
		if err == nil {
			now, err = k.read(ctx)
		}
	}
	state := devices.Tuning{MHz: float64(now.Hz) / 1e6, DBm: new(float64(now.DBm))}
	return state, cmp.Or(err, taken(change, state))
}

func (k *KISS) Restore(ctx context.Context) (bool, error) {
	return k.play(func(before loraState) error { return k.become(ctx, before) })
}

func (k *KISS) Listen(ctx context.Context) (devices.Tap, error) {
	alive := func(ctx context.Context) (err error) {
		if k.keys.Dialect == meshCore {
			_, err = k.read(ctx)
		}
		return err
	}
	if err := alive(ctx); err != nil {
		return nil, err
	}
	return k.listen(linkLoRaTap, alive), nil
}

func (k *KISS) Send(ctx context.Context, packet []byte) (err error) {
	const longest, airTime = 255, time.Minute // with the wait for a clear channel
	if len(packet) > longest {
		return Cannot(fmt.Sprintf("a LoRa packet has at most %d bytes, not %d", longest, len(packet)))
	}
	content, sent := append([]byte{kissData}, packet...), []byte{1}
	if k.keys.Dialect == meshCore {
		sent, err = k.request(ctx, airTime, meshSent, 1, content...)
	} else {
		err = k.write(kissFrame(content...))
	}
	if err != nil || sent[0] != 1 {
		return cmp.Or(err, errors.New("the modem could not transmit it"))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.heard(*k.frame(packet, time.Now(), devices.Outbound))
	return nil
}
