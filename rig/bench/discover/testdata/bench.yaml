# Drafted by rig discover. Name each board, give its platform, and run rig doctor.

boards:
  # 1366:1051 J-Link 000683123456 on port 1-1.1
  board1:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    console: {driver: serial, usb_serial: "000683123456", interface: 0, baud: 115200}  # now ttyACM0
    # console: {driver: serial, usb_serial: "000683123456", interface: 2, baud: 115200}  # now ttyACM1
    flash: {driver: jlink, usb_serial: "000683123456"}
    # power: {driver: usbhub, hub: "1-1", port: 1}  # if the hub can switch, and nothing else feeds the board
  # 239a:8029 RAK4631 E1 on port 1-1.2
  board2:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    console: {driver: serial, usb_port: "1-1.2", baud: 115200}  # now ttyACM2
    flash: {driver: uf2, usb_port: "1-1.2", enter: [touch1200]}
    # power: {driver: usbhub, hub: "1-1", port: 2}  # if the hub can switch, and nothing else feeds the board
  # 0483:374b STM32 STLink 066D on port 1-2
  board3:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    console: {driver: serial, usb_serial: "066D", baud: 115200}  # now ttyACM3
    flash: {driver: openocd, usb_serial: "066D"}
  # 0d28:0204 DAPLink CMSIS-DAP 9904 on port 1-3
  board4:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    console: {driver: serial, usb_serial: "9904", baud: 115200}  # now ttyACM4
    flash: {driver: pyocd, usb_serial: "9904"}
  # 303a:1001 USB JTAG/serial debug unit F4:12:FA on port 1-4
  board5:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    console: {driver: serial, usb_serial: "F4:12:FA", baud: 115200}  # now ttyACM5
    flash: {driver: esptool, usb_serial: "F4:12:FA"}
  # 0483:df11 STM32 BOOTLOADER 2085 on port 1-5
  board6:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    # console: {driver: serial, usb_port: "1-5"}  # it has no serial port now
    flash: {driver: dfu, usb_port: "1-5"}
  # 10c4:ea60 CP2102 0001 on port 1-6
  board7:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    console: {driver: serial, usb_port: "1-6", baud: 115200}  # now ttyUSB0
  # 10c4:ea60 CP2102 0001 on port 1-7
  board8:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    console: {driver: serial, usb_port: "1-7", baud: 115200}  # now ttyUSB1
  # 1a86:7523 USB Serial on port 1-8
  # An LCUS relay module looks the same. If this is one, drop this board and give another power: {driver: lcus, usb_port: "1-8", relay: 1}
  board9:
    platform: unknown  # its Zephyr board name, such as nrf52840dk/nrf52840
    console: {driver: serial, usb_port: "1-8", baud: 115200}  # now ttyUSB2

nics:
  # 0bda:8153 LAN 000001 on port 1-12, now enx00e04c680001
  nic1: {usb_serial: "000001"}

radios:
  # 1915:154b nRF 802154 Sniffer E1A2B3 on port 1-13
  radio1: {driver: nrf802154, usb_serial: "E1A2B3", channel: 11}
  # 1915:522a nRF Sniffer for Bluetooth LE C4D5 on port 1-14
  radio2: {driver: extcap, usb_serial: "C4D5", run: [nrf_sniffer_ble.sh], interface: "${port}-None"}

# Relays. Copy a line to the board that each one feeds:
#   16c0:05df USBRelay2 on port 1-9
#     power: {driver: dcttech, usb_port: "1-9", relay: 1}
#   04d8:f11b YKUSH3 YK1 on port 1-10
#     power: {driver: ykush, usb_serial: "YK1", port: 1}

# GPIO adapters. Copy a line to the board that each pin is wired to:
#   10c4:ea90 CP2112 CP1 on port 1-11
#     lines: {reset: {driver: gpio, usb_serial: "CP1", line: 0, active: low}}

# Meters that rig has no driver for:
#   1915:c00a PPK2 F00D on port 1-15

# Hubs. rig doctor tells whether a port that a board names has its own switch:
#   2109:2817 USB2.0 Hub on port 1-1

# Not used:
#   16c0:05df DigiUSB on port 1-16
