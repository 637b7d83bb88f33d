package air

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"hilrig/captures/pcap"
	"hilrig/fixtures/frames"
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func withCRC32(text string) []byte {
	return le.AppendUint32(unhex(text), crc32.ChecksumIEEE(unhex(text)))
}

func withCRC16(text string) []byte {
	return le.AppendUint16(unhex(text), uint16(crc(0, 0x8408, unhex(text))))
}

func withCRC24(text string) []byte {
	b := unhex(text)
	return le.AppendUint32(b, crc(0xaaaaaa, 0xda6000, b[4:]))[:len(b)+3]
}

func damaged(b []byte) []byte { b[len(b)-1] ^= 1; return b }

type sample struct {
	linkType uint16
	kind     string
	data     []byte
}

func samples() []sample {
	const (
		// Two presence words; TSFT, flags (FCS), channel 6 and signal.
		radiotap = "0000 1f00 2b000080 00000000 00000000 0100000000000000 10 00 8509 a000 c9"
		stations = "0000 020000000001 020000000002 020000000003"
		wpanData = "6188 2a 3412 0100 0200 00"
		wpanTap  = "0000 1c00 0000 0100 01000000 0100 0400 000082c2 0300 0300 0f000000"
		advert   = "d6be898e 0009 665544332211 020106"
	)
	return []sample{
		{pcap.LinkRadiotap, "beacon", append(unhex(radiotap), withCRC32("8000"+stations+"3012 0000000000000000 6400 0100 0000")...)},
		{pcap.LinkRadiotap, "qos_data", append(unhex(radiotap), damaged(withCRC32("8809"+stations+"1000 0500 aaaa030000009999"))...)},
		{pcap.LinkRadiotap, "ack", unhex("0000 0d00 28000000 3c14 4001 b0 d400 0000 020000000001")},
		{pcap.LinkWiFi, "rts", unhex("b400 0000 020000000001 020000000002")},
		{pcap.LinkWPAN, "data", withCRC16(wpanData)},
		{pcap.LinkWPAN, "data", damaged(withCRC16(wpanData))},
		{pcap.LinkWPANNoFCS, "command", unhex("23c8 07 3412 0000 ffff 0807060504030201 018e")},
		{pcap.LinkWPANNoFCS, "data", unhex("01ed 3412 0807060504030201 1817161514131211 00")},
		{pcap.LinkWPANNoFCS, "data", unhex("41ec 09 0807060504030201 1817161514131211 00")},
		{pcap.LinkWPANTap, "data", append(unhex(wpanTap), withCRC16(wpanData)...)},
		{pcap.LinkBLE, "adv_ind", withCRC24(advert)},
		{pcap.LinkBLE, "adv_ind", damaged(withCRC24(advert))},
		{pcap.LinkBLE, "scan_req", withCRC24("d6be898e 030c 060504030201 665544332211")},
		{pcap.LinkBLEWithRadio, "adv_ind", append(unhex("0c c4 00 00 00000000 030c"), withCRC24(advert)...)},
		{pcap.LinkNordicBLE, "adv_ind", append(unhex("00 1c00 03 0100 02 0a 01 25 3c 0000 00000000"), withCRC24(advert)...)},
		{pcap.LinkHCI, "command", unhex("00000000 01 030c00")},
		{pcap.LinkHCI, "advertising_report", unhex("00000001 04 3e0f 0201 00 00 665544332211 03 020106 b5")},
		{pcap.LinkHCIMonitor, "advertising_report", unhex("0000 0003 3e1a 0d01 1300 00 665544332211 01 00 ff 7f b0 0000 00 000000000000 00")},
		{pcap.LinkLoRaTap, "unconfirmed_up", unhex("00 00 000f 33be27a0 01 07 32 00 00 14 34 40 04030201 00 0900 01 aa 11223344")},
	}
}

// TestAgainstTshark takes each value from the first of tshark's fields that has one.
func TestAgainstTshark(t *testing.T) {
	columns := [][]string{
		{"wlan.ta", "wpan.src16", "wpan.src64", "btle.scanning_address", "btle.advertising_address", "bthci_evt.bd_addr", "lorawan.fhdr.devaddr"},
		{"wlan_radio.channel", "wpan-tap.ch_num", "nordic_ble.channel", "btle_rf.channel"},
		{"radiotap.dbm_antsignal", "wpan-tap.rss", "btle_rf.signal_dbm", "nordic_ble.rssi", "bthci_evt.rssi", "loratap.rssi.packet"},
		{"wlan.seq", "wpan.seq_no", "lorawan.fhdr.fcnt"},
		{"wlan.ra", "wpan.dst16", "wpan.dst64"},
		{"wlan.fcs.bad_checksum", "wpan.fcs.bad", "btle.crc.incorrect"},
		{"wlan.fc.retry"},
	}
	file := &frames.File{}
	for i, s := range samples() {
		file.Interfaces = append(file.Interfaces, pcap.Interface{Name: strconv.Itoa(i), LinkType: s.linkType})
		file.Add(i, time.Duration(i), s.data)
	}
	args := []string{"-o", "wlan.check_checksum:TRUE", "-T", "fields", "-E", "occurrence=f"}
	for _, field := range slices.Concat(columns...) {
		args = append(args, "-e", field)
	}
	lines := frames.Tshark(t, file.Save(t), args...)
	for i, s := range samples() {
		var want []string
		for values, c := strings.Split(lines[i], "\t"), 0; c < len(columns); c++ {
			want, values = append(want, cmp.Or(values[:len(columns[c])]...)), values[len(columns[c]):]
		}
		switch s.linkType { // where tshark gives the raw field, or none
		case pcap.LinkBLEWithRadio:
			want[1] = map[string]string{"12": "38"}[want[1]]
		case pcap.LinkLoRaTap:
			want[2] = map[string]string{"50": "-89"}[want[2]]
		}
		if s.kind == "scan_req" {
			want[4] = "11:22:33:44:55:66"
		}
		want[5], want[6] = fmt.Sprint(want[5] != ""), fmt.Sprint(want[6] == "1" || want[6] == "True")

		var f Frame
		f.Decode(s.linkType, s.data, len(s.data))
		given := func(has bool, value float64) string { return map[bool]string{true: fmt.Sprint(value)}[has] }
		got := []string{
			f.Source.String(), given(f.Channel != None, float64(f.Channel)), given(f.HasSignal, f.Signal), given(f.Sequence != None, float64(f.Sequence)),
			f.Dest.String(), fmt.Sprint(f.BadChecksum), fmt.Sprint(f.Retry),
		}
		if !slices.Equal(got, want) || f.Type != s.kind {
			t.Errorf("sample %d: got %s %q, want %s %q", i, f.Type, got, s.kind, want)
		}
	}
}

func TestACutFrameHasNoChecksumToFail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.SampledFrom(samples()).Draw(t, "sample")
		var f Frame
		if !f.Decode(s.linkType, s.data[:rapid.IntRange(0, len(s.data)-1).Draw(t, "cut")], len(s.data)) || f.BadChecksum {
			t.Fatalf("got %+v", f)
		}
	})
}

func FuzzDecode(f *testing.F) {
	for _, s := range samples() {
		f.Add(s.linkType, s.data)
	}
	f.Fuzz(func(t *testing.T, linkType uint16, data []byte) {
		var frame Frame
		if frame.Decode(linkType, data, len(data)) && (frame.Type == "" || frame.Sequence >= 1<<frame.SequenceBits) {
			t.Fatalf("got %+v from %s", frame, frame.Source)
		}
	})
}
