# Checks that a board joins a group, gets its traffic, stays a member and leaves.
# The firmware must send each datagram for the group back, as Zephyr's echo_server
# does. The defaults suit the firmware that `rig init` writes.
name: multicast
params:
  firmware: firmware.elf
  platform: ""          # or board, for an image that names neither
  board: ""
  nic: nic              # the board's own, as the bench file says
  source: ""            # the board's MAC or IP address, if other members share its network
  group: 239.1.1.2
  udp_port: 5000
  to: ${group}:${udp_port}  # for IPv6, [${group}]:${udp_port}
  count: 100
  max_lost: 0
  interval: 20ms        # between datagrams; a small board has few buffers
  queries: 3
  queries_after_flap: 1 # 0 requires the board to rejoin unasked
  filters: "yes"        # empty for a board that leaves it to the switch to keep other groups away
  boot_time: 10s
  reply_time: 5s
  # What to type, and patterns for what the firmware prints.
  ready: ^ready$
  join: join ${group}
  joined: joined ${group}
  leave: leave ${group}
  left: left ${group}
suites:
  - name: multicast
    firmware: ${firmware}
    platform: ${platform}
    board: ${board}
    timeout: 10m
    not_covered:
      - rejoining unasked, unless queries_after_flap is 0; an emulated board never sees its link go down
    setup:
      - expect: {output: "${raw:ready}", within: "${boot_time}"}
    steps:
      - name: join
        steps:
          - &join
            send: {line: "${raw:join}", expect: "${raw:joined}", within: "${reply_time}"}
          - &report
            packets: {on: "${nic}", type: report, group: "${group}", source: "${source}", within: "${reply_time}"}
      - name: delivery
        steps:
          - &delivery
            multicast: {from: "${nic}", group: "${raw:to}", count: "${count}", interval: "${interval}", max_lost: "${max_lost}", within: "${reply_time}"}
      - name: queries
        steps:
          - repeat:
              count: ${queries}
              steps:
                - &query
                  multicast: {from: "${nic}", group: "${raw:to}", query: true}
                - *report
          - *delivery
      - name: link-flap
        steps:
          - link: {nic: "${nic}", state: down}
          - link: {nic: "${nic}", state: up, carrier: true}
          - repeat: {count: "${queries_after_flap}", steps: [*query]}
          - *report
          - *delivery
      - name: leave
        steps:
          - &leave
            send: {line: "${raw:leave}", expect: "${raw:left}", within: "${reply_time}"}
          - packets: {on: "${nic}", type: leave, group: "${group}", source: "${source}", within: "${reply_time}"}
          - *query
          - packets: {on: "${nic}", type: report, group: "${group}", source: "${source}", never: true, within: 1s}
          # A board that had hung would be just as silent.
          - *join
          - *report
      - name: filter
        given: filters
        steps:
          - *leave
          - multicast: {from: "${nic}", group: "${raw:to}", interval: "${interval}", never: true}
          - *join
          - *delivery
