package pcap

import "encoding/binary"

// Tags of an exported PDU.
const (
	tagEnd       = 0
	tagDissector = 12
	tagProtocol  = 33
	tagInfo      = 36

	textDissector = "data-text-lines\x00"
	maxInfo       = 256
)

// AppendText appends a line as the data of a LinkText record. Wireshark shows
// it in the Info column, and in full as line-based text.
func AppendText(b, line []byte) []byte {
	b = appendTag(b, tagDissector, []byte(textDissector))
	b = appendTag(b, tagProtocol, []byte("Text"))
	b = appendTag(b, tagInfo, line[:min(len(line), maxInfo)])
	return append(append(appendTag(b, tagEnd, nil), line...), '\n')
}

func appendTag(b []byte, tag uint16, value []byte) []byte {
	b = binary.BigEndian.AppendUint16(b, tag)
	b = binary.BigEndian.AppendUint16(b, uint16(padded(len(value))))
	return append(append(b, value...), make([]byte, -len(value)&3)...)
}

// Text returns the line in the data of a LinkText record. It is false for an
// exported PDU of any other kind.
func Text(data []byte) (line []byte, ok bool) {
	for len(data) >= 4 {
		tag, end := binary.BigEndian.Uint16(data), 4+int(binary.BigEndian.Uint16(data[2:]))
		if end > len(data) {
			break
		}
		value := data[4:end]
		data = data[end:]
		switch tag {
		case tagDissector:
			ok = string(value) == textDissector
		case tagEnd:
			if n := len(data); n > 0 && data[n-1] == '\n' {
				data = data[:n-1]
			}
			return data, ok
		}
	}
	return nil, false
}
