package air

const advertisingAccess = 0x8e89bed6

var advertisingTypes = [...]string{
	"adv_ind", "adv_direct_ind", "adv_nonconn_ind", "scan_req", "scan_rsp", "connect_ind", "adv_scan_ind", "adv_ext_ind", "aux_connect_rsp",
}

// Which end of a connection sent a frame. It is the frame's Counter.
const (
	eitherEnd = iota
	central
	peripheral
)

// bleWithRadio reads the header of link type 256.
func (f *Frame) bleWithRadio(b []byte, _ bool) {
	const signalValid, crcChecked, crcValid, coded = 0x2, 0x400, 0x800, 2
	if len(b) < 10 {
		return
	}
	flags := le.Uint16(b[8:])
	switch rf := int(b[0]); { // in order of frequency, with the advertising channels among the rest
	case rf == 0:
		f.Channel = 37
	case rf < 12:
		f.Channel = rf - 1
	case rf == 12:
		f.Channel = 38
	case rf < 39:
		f.Channel = rf - 2
	case rf == 39:
		f.Channel = 39
	}
	if flags&signalValid != 0 {
		f.signal(float64(int8(b[1])))
	}
	f.BadChecksum = flags&(crcChecked|crcValid) == crcChecked
	f.linkLayer(b[10:], flags>>14 == coded, [8]uint64{2: central, 3: peripheral}[flags>>7&7])
}

// nordic reads a packet of the nRF Sniffer, behind its board number.
func (f *Frame) nordic(b []byte, _ bool) {
	const advertisingPDU, dataPDU, crcValid, fromCentral, coded = 2, 6, 1, 2, 2
	if len(b) >= 7 && b[6] != advertisingPDU && b[6] != dataPDU {
		f.Type = "sniffer_event"
	} else if len(b) >= 17 {
		flags, sender := b[8], uint64(peripheral)
		if flags&fromCentral != 0 {
			sender = central
		}
		f.Channel, f.BadChecksum = int(b[9]), flags&crcValid == 0
		f.signal(-float64(b[10]))
		f.linkLayer(b[17:], flags>>4&7 == coded, sender)
	}
}

// ble reads a bare frame. Only advertising has a CRC that starts from a known value.
func (f *Frame) ble(b []byte, whole bool) {
	f.linkLayer(b, false, eitherEnd)
	f.BadChecksum = whole && len(b) >= 9 && le.Uint32(b) == advertisingAccess && crc(0xaaaaaa, 0xda6000, b[4:]) != 0
}

func (f *Frame) linkLayer(b []byte, coded bool, sender uint64) {
	at := 4
	if coded { // a byte that gives the coding
		at++
	}
	if f.Data = b; len(b) < at+2 {
		return
	}
	header, body := b[at], b[at+2:]
	if le.Uint32(b) == advertisingAccess {
		f.advertising(int(header&15), body[:min(len(body), int(b[at+1]))])
		return
	}
	// A connection's frames have no addresses, so its access address stands in.
	f.Source, f.Type = littleAddress(b[:4]), [4]string{"other", "data", "data", "control"}[header&3]
	if header&3 == 1 && b[at+1] == 0 {
		f.Type = "empty"
	}
	if sender != eitherEnd {
		f.Sequence, f.SequenceBits, f.Counter = int(header>>3&1), 1, sender
	}
}

func (f *Frame) advertising(kind int, body []byte) {
	const direct, scanRequest, connect, extended = 1, 3, 5, 7
	f.Type = named(advertisingTypes[:], kind)
	hasSource, hasDest := true, kind == direct || kind == scanRequest || kind == connect
	if kind >= extended {
		if len(body) < 2 || body[0]&0x3f == 0 {
			return
		}
		hasSource, hasDest, body = body[1]&1 != 0, body[1]&2 != 0, body[2:]
	}
	if hasSource && len(body) >= 6 {
		f.Source, body = littleAddress(body[:6]), body[6:]
	}
	if hasDest && len(body) >= 6 {
		f.Dest = littleAddress(body[:6])
	}
}
