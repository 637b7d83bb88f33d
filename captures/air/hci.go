package air

var (
	h4Types      = [...]string{1: "command", "acl", "sco", "event", "iso"}
	monitorTypes = [...]string{
		"new_index", "delete_index", "command", "event", "acl", "acl", "sco", "sco", "open_index", "close_index",
		"index_info", "vendor", "note", "log", "control", "control", "control", "control", "iso", "iso",
	}
)

// h4 reads a UART packet behind a word that gives its direction.
func (f *Frame) h4(b []byte, _ bool) {
	if len(b) >= 5 {
		f.hci(named(h4Types[:], int(b[4])), b[5:])
	}
}

// monitor reads a record of Linux's HCI monitor.
func (f *Frame) monitor(b []byte, _ bool) {
	if len(b) >= 4 {
		f.hci(named(monitorTypes[:], int(be.Uint16(b[2:]))), b[4:])
	}
}

// hci takes the address and signal from an advertising report. Where an event
// holds several, which is rare, it reads the first.
func (f *Frame) hci(kind string, b []byte) {
	const leMeta, report, extendedReport, unmeasured = 0x3e, 0x02, 0x0d, 127
	if f.Type, f.Data = kind, b; kind != "event" || len(b) < 14 || b[0] != leMeta {
		return
	}
	var strength int
	switch b[2] {
	case report:
		f.Source, strength = littleAddress(b[6:12]), 13+int(b[12])
	case extendedReport:
		f.Source, strength = littleAddress(b[7:13]), 17
	default:
		return
	}
	if f.Type = "advertising_report"; strength < len(b) && b[strength] != unmeasured {
		f.signal(float64(int8(b[strength])))
	}
}
