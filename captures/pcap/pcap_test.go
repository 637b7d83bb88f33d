package pcap

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/pcapgo"
	"pgregory.net/rapid"

	"hilrig/devices"
)

// readAll returns a nil error at a clean end.
func readAll(in io.Reader) (interfaces []Interface, records []Record, err error) {
	reader, err := NewReader(in)
	if err != nil {
		return nil, nil, err
	}
	for {
		var r Record
		if err := reader.Next(&r); errors.Is(err, io.EOF) {
			return reader.Interfaces, records, nil
		} else if err != nil {
			return reader.Interfaces, records, err
		}
		r.Data = bytes.Clone(r.Data)
		records = append(records, r)
	}
}

func zipped(b []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.HuffmanOnly)
	_, _ = w.Write(b)
	_ = w.Close()
	return out.Bytes()
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	interfaces := []Interface{{Name: "tx:eth0", LinkType: LinkEthernet, Filter: "udp", Lost: 3, Start: 1, End: 1 << 40}, {Name: "é", LinkType: LinkEthernet}}
	record := rapid.Custom(func(t *rapid.T) Record {
		data := rapid.SliceOfN(rapid.Byte(), 0, 40).Draw(t, "data")
		return Record{
			rapid.IntRange(0, 1).Draw(t, "interface"), rapid.Int64Min(0).Draw(t, "time"),
			data, len(data) + rapid.IntRange(0, 9).Draw(t, "cut"), devices.Way(rapid.IntRange(0, 2).Draw(t, "way")),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfN(record, 1, 8).Draw(t, "records")
		file := AppendInterface(AppendInterface(AppendSection(nil), interfaces[0]), interfaces[1])
		var ends []int
		for _, r := range want {
			file = AppendRecord(file, &r)
			ends = append(ends, len(file))
		}
		whole := AppendStatistics(file, 0, interfaces[0], 0)
		for _, in := range []io.Reader{iotest.OneByteReader(bytes.NewReader(whole)), iotest.DataErrReader(bytes.NewReader(zipped(whole)))} {
			gotInterfaces, got, err := readAll(in)
			if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()) + cmp.Diff(interfaces, gotInterfaces); diff != "" || err != nil {
				t.Fatal(err, diff)
			}
		}

		cut := rapid.IntRange(ends[0]-1, len(file)).Draw(t, "cut")
		count, clean := slices.BinarySearch(ends, cut)
		if clean {
			count++
		}
		if _, got, err := readAll(bytes.NewReader(file[:cut])); len(got) != count || errors.Is(err, ErrCutOff) == clean {
			t.Fatalf("cut at %d of %v: %d records, %v", cut, ends, len(got), err)
		}

		peer, err := pcapgo.NewNgReader(bytes.NewReader(whole), pcapgo.DefaultNgReaderOptions)
		for i := 0; i < len(want) && err == nil; i++ {
			var data []byte
			var info gopacket.CaptureInfo
			if data, info, err = peer.ReadPacketData(); !bytes.Equal(data, want[i].Data) || info.Timestamp.UnixNano() != want[i].Time {
				t.Fatalf("gopacket read record %d as %v, %+v, %v", i, data, info, err)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

func words(order binary.AppendByteOrder, values ...uint32) (b []byte) {
	for _, v := range values {
		b = order.AppendUint32(b, v)
	}
	return b
}

func bigBlock(kind uint32, body ...uint32) []byte {
	size := uint32(12 + 4*len(body))
	return words(binary.BigEndian, slices.Concat([]uint32{kind, size}, body, []uint32{size})...)
}

// otherForms holds one packet "abcd" at 2.5 s in each form that rig does not write.
func otherForms() map[string][]byte {
	const abcd = 0x61626364
	be := binary.BigEndian
	section := bigBlock(blockSection, byteOrderMagic, 1<<16, 0, 0)
	return map[string][]byte{
		"microseconds": append(words(le, 0xa1b2c3d4, 0x40002, 0, 0, 2, 1, 2, 500000, 4, 4), "abcd"...), // longer than its snap length
		"big nano":     words(be, 0xa1b23c4d, 0x20004, 0, 0, 99, 0x14000001, 2, 5e8, 4, 4, abcd),
		"modified":     words(be, 0xa1b2cd34, 0x20004, 0, 0, 99, 1, 2, 500000, 4, 4, 0, 0, abcd),
		"old block":    slices.Concat(section, bigBlock(1, 1<<16, 0), bigBlock(0xbad, 7), bigBlock(2, 0, 0, 2500000, 4, 4, abcd)),
		"binary time":  slices.Concat(section, bigBlock(1, 1<<16, 0, 9<<16|1, 0x81<<24, 14<<16|8, 0, 2), bigBlock(6, 0, 0, 1, 4, 4, abcd)),
		"two sections": slices.Concat(AppendInterface(AppendSection(nil), Interface{}), section, bigBlock(1, 1<<16, 0), bigBlock(6, 0, 0, 2500000, 4, 4, abcd)),
	}
}

func TestOtherForms(t *testing.T) {
	for name, file := range otherForms() {
		interfaces, got, err := readAll(bytes.NewReader(file))
		if err != nil || len(got) != 1 || string(got[0].Data) != "abcd" || got[0].Time != int64(2500*time.Millisecond) || interfaces[got[0].Interface].LinkType != LinkEthernet {
			t.Errorf("%s: got %+v, %+v, %v", name, interfaces, got, err)
		}
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	start := slices.Clip(AppendInterface(AppendSection(nil), Interface{}))
	good := slices.Clip(AppendRecord(start, &Record{Data: make([]byte, 200<<10)}))
	gz := zipped(good)
	for want, file := range map[string][]byte{
		"is empty":             nil,
		"not a pcap":           []byte("12:00:01 IP 10.0.0.1 > 239.1.1.1"),
		"cut off":              gz[:len(gz)-4],
		"the limit is 4194304": append(good, words(le, 6, 1<<31, 0)...),
		"two lengths differ":   append(good, words(le, 6, 12, 16)...),
		"longer than its":      append(good, words(le, 6, 32, 0, 0, 0, 1, 1, 32)...),
		"undeclared":           AppendRecord(good, &Record{Interface: 1}),
		"16384 interfaces":     append(start, bytes.Repeat(AppendInterface(nil, Interface{}), MaxInterfaces)...),
	} {
		if _, _, err := readAll(bytes.NewReader(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, file := range otherForms() {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		interfaces, records, _ := readAll(bytes.NewReader(file))
		for _, r := range records {
			if line, _ := Text(r.Data); r.Interface >= len(interfaces) || r.Length < len(r.Data) || len(line) > len(r.Data) {
				t.Fatalf("record %+v of %d interfaces", r, len(interfaces))
			}
		}
	})
}
