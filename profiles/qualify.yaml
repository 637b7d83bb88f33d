# What `rig qualify` checks of one unit. It adds the flash, identity and manual
# checks, and leaves out each case that the fixture cannot make. A limit with
# only a unit is for the limits file to fill, and for --golden to draft.
name: qualify
params:
  firmware:
  board:
  ready: "*** Booting"  # plain text
  cycles: 5
  boot_within: 10s
  settle: 1s
  # What to type for the chip's own id, and a pattern for the reply.
  id_command: ""
  id_reply: '(?i)\bid\W+(?:0x)?(?P<hardware_id>[0-9a-f]{8,})\b'
  current_for: 1s
  # ADDRESS:PORT of a group that the firmware joins, and whose datagrams it sends back.
  group: ""
  # A radio of the bench, and text in the unit's frames, such as its advertised name.
  radio: ""
  radio_text: ""
  radio_within: 5s
suites:
  - name: qualify
    firmware: ${firmware}
    board: ${board}
    timeout: 12h
    steps:
      - name: boot
        essential: true
        steps:
          - &ready
            expect: {output: "${ready}", within: "${boot_within}"}
          - &settle
            expect: {never: PROJECT EXECUTION FAILED, within: "${settle}"}
      - name: identity
        given: id_command
        send: {line: "${id_command}", expect: "${raw:id_reply}", every: 1s}
      - name: power-cycles
        independent: true
        limits: {boot_time: {unit: ms}, boot_time.spread: {unit: ms}}
        steps:
          - repeat:
              count: ${cycles}
              steps:
                - power: cycle
                - &timed
                  expect: {output: "${ready}", within: "${boot_within}", time: boot_time}
      - name: reset
        independent: true
        limits: {boot_time: {unit: ms}}
        steps: [reset: {}, *timed]
      - name: gpio-loopback
        independent: true
        steps:
          - &low
            steps: [line: {name: loop_out, state: "off"}, line: {name: loop_in, expect: "off", within: 1s}]
          - line: {name: loop_out, state: "on"}
          - line: {name: loop_in, expect: "on", within: 1s}
          - *low
      - name: idle-current
        independent: true
        limits: {current: {unit: mA}}
        steps: [*settle, measure: "${current_for}"]
      - name: link
        independent: true
        link: {nic: nic, state: up, carrier: true}
      - name: multicast
        independent: true
        given: group
        steps: [*settle, multicast: {from: nic, group: "${group}"}]
      - name: radio
        independent: true
        given: [radio, radio_text]
        steps:
          # Frames that go on while the unit is off are the rig's own, or a neighbour's.
          # The first wait also lets the unit's capacitors run down.
          - power: "off"
          - packets: {on: "${radio}", text: "${raw:radio_text}", way: out, never: true, fresh: true, within: "${settle}"}
          - packets: {on: "${radio}", text: "${raw:radio_text}", never: true, fresh: true, within: "${radio_within}"}
          - power: "on"
          - *ready
          - packets: {on: "${radio}", text: "${raw:radio_text}", within: "${radio_within}"}
