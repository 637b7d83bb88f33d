package air

import (
	"regexp"
	"slices"

	"hilrig/captures/pcap"
)

// Types lists each Type that a frame of a radio's link type can have.
func Types(linkType uint16) []string {
	types := map[string][]string{
		WiFi:            wifiTypes[:],
		"802.15.4":      wpanTypes[:],
		"Bluetooth LE":  append(advertisingTypes[:], "data", "control", "empty", "sniffer_event"),
		"Bluetooth HCI": append(monitorTypes[:], "advertising_report"),
		"LoRa":          append(loraWANTypes[:], "lora"),
	}[Radio(linkType)]
	types = slices.Compact(slices.Sorted(slices.Values(append(types, "other", Malformed))))
	return slices.DeleteFunc(types, func(name string) bool { return name == "" })
}

// HasChannel reports whether the frames of a link type can give a Channel.
func HasChannel(linkType uint16) bool {
	return slices.Contains([]uint16{pcap.LinkRadiotap, pcap.LinkWPANTap, pcap.LinkBLEWithRadio, pcap.LinkNordicBLE}, linkType)
}

// AddressForm reports whether an address of a radio's link type can be written so, and gives examples.
func AddressForm(linkType uint16, text string) (fits bool, examples string) {
	const (
		short, word = `0x[0-9a-f]{4}`, `0x[0-9a-f]{8}`
		six, eight  = `([0-9a-f]{2}:){5}[0-9a-f]{2}`, `([0-9a-f]{2}:){7}[0-9a-f]{2}`
	)
	form, examples := six, "02:11:22:33:44:55"
	switch Radio(linkType) {
	case "802.15.4":
		form, examples = short+"|"+eight, "0x1a2b or 02:11:22:33:44:55:66:77"
	case "Bluetooth LE":
		form, examples = six+"|"+word, examples+" or 0x1a2b3c4d"
	case "LoRa":
		form, examples = word+"|"+eight, "0x1a2b3c4d or 02:11:22:33:44:55:66:77"
	}
	return regexp.MustCompile(`(?i)^(` + form + `)$`).MatchString(text), examples
}
