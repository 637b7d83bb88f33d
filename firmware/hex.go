package firmware

import (
	"fmt"
)

// Intel HEX record types.
const (
	hexData = iota
	hexEnd
	hexSegmentBase
	hexSegmentStart
	hexLinearBase
	hexLinearStart
)

func parseHex(image *Image, file []byte) error {
	var base uint64
	var segmented bool
	ended, err := eachRecord(file, ":", 1, func(_, record []byte) (bool, error) {
		if len(record) != int(record[0])+5 {
			return false, errRecordLength
		}
		if byteSum(record) != 0 {
			return false, errRecordChecksum
		}
		offset, kind, data := bigEndian(record[1:3]), record[3], record[4:len(record)-1]
		switch {
		case kind == hexData:
			if room := 0x10000 - offset; segmented && uint64(len(data)) > room {
				image.add(0, base, data[room:]) // offsets wrap within a segment
				data = data[:room]
			}
			image.add(0, base+offset, data)
		case kind == hexSegmentBase && len(data) == 2:
			base, segmented = bigEndian(data)<<4, true
		case kind == hexLinearBase && len(data) == 2:
			base, segmented = bigEndian(data)<<16, false
		case kind == hexEnd && len(data) == 0, (kind == hexSegmentStart || kind == hexLinearStart) && len(data) == 4:
		case kind <= hexLinearStart:
			return false, errRecordLength
		default:
			return false, fmt.Errorf("record type %02X is not Intel HEX", kind)
		}
		return kind == hexEnd, nil
	})
	if err == nil && !ended {
		return errNoEndRecord
	}
	return err
}

// EncodeHex writes segments as an Intel HEX file.
func EncodeHex(segments []Segment) ([]byte, error) {
	var file, record []byte
	put := func(offset uint64, kind byte, data ...byte) {
		record = append(append(record[:0], byte(len(data)), byte(offset>>8), byte(offset), kind), data...)
		file = fmt.Appendf(file, ":%X%02X\n", record, -byteSum(record))
	}
	for _, s := range segments {
		if s.End() > 1<<32 {
			return nil, fmt.Errorf("address %#x does not fit in Intel HEX", s.End()-1)
		}
		for at := s.Address; at < s.End(); {
			if at == s.Address || at&0xffff == 0 {
				put(0, hexLinearBase, byte(at>>24), byte(at>>16))
			}
			next := min(at|31+1, s.End())
			put(at, hexData, s.Data[at-s.Address:next-s.Address]...)
			at = next
		}
	}
	put(0, hexEnd)
	return file, nil
}
