package air

var loraWANTypes = [...]string{
	"join_request", "join_accept", "unconfirmed_up", "unconfirmed_down", "confirmed_up", "confirmed_down", "rejoin_request", "proprietary",
}

func (f *Frame) loraTap(b []byte, _ bool) {
	const unknown, floor, loraWAN, flagsAt, crcBad = 255, -139, 0x34, 27, 0x10
	if len(b) < 15 || be.Uint16(b[2:]) < 15 || int(be.Uint16(b[2:])) > len(b) {
		return
	}
	header := b[:be.Uint16(b[2:])]
	f.Type, f.Frequency, f.Data = "lora", be.Uint32(b[4:])/1000, b[len(header):]
	strength := float64(b[10])
	if snr := int8(b[13]); snr < 0 {
		strength /= 4
	}
	if b[10] != unknown {
		f.signal(floor + strength)
	}
	f.BadChecksum = len(header) > flagsAt && header[flagsAt]&crcBad != 0
	if b[14] == loraWAN && len(f.Data) > 0 {
		f.loraWAN(f.Data)
	}
}

func (f *Frame) loraWAN(b []byte) {
	const joinRequest, firstData, lastData = 0, 2, 5
	kind := int(b[0] >> 5)
	switch f.Type = loraWANTypes[kind]; {
	case kind == joinRequest && len(b) >= 17:
		f.Source = littleAddress(b[9:17])
	case kind < firstData || kind > lastData || len(b) < 8:
	case kind%2 == 0:
		f.Source, f.Sequence, f.SequenceBits = littleAddress(b[1:5]), int(le.Uint16(b[6:])), 16
	default:
		f.Dest = littleAddress(b[1:5])
	}
}
