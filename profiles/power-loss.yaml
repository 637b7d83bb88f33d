# Cuts a board's power while it stores rising numbers, and checks that each number
# that it acknowledged survived. The defaults suit the firmware that `rig init` writes.
name: power-loss
params:
  firmware: firmware.elf
  platform: ""  # or board, for an image that names neither
  board: ""
  cuts: 10
  latest: 200ms # each cut comes at a random moment up to this long after the writing begins
  boot_time: 10s
  reply_time: 5s
  # What to type, and patterns for what the firmware prints. ${n} is the number.
  ready: ^ready$
  store: store ${n}
  stored: stored (?P<acknowledged>${n})$
  load: load
  loaded: value (?P<value>\d+)$
suites:
  - name: power-loss
    firmware: ${firmware}
    platform: ${platform}
    board: ${board}
    timeout: 12h
    setup:
      - &booted
        expect: {output: "${raw:ready}", within: "${boot_time}"}
    steps:
      - name: cut-after-a-write
        repeat:
          count: 2
          as: n
          steps:
            - &store
              send: {line: "${raw:store}", expect: "${raw:stored}", within: "${reply_time}"}
            - power: cycle
            - *booted
            # The write that the cut overtook may have got through, or not.
            - &survived
              send: {line: "${raw:load}", expect: "${raw:loaded}", within: "${reply_time}"}
              limits: {value: {min: "${acknowledged}", max: "${n}"}}
      - name: cut-during-writes
        independent: true
        repeat:
          count: ${cuts}
          steps:
            - inject: {fault: {power: cycle}, latest: "${latest}", during: *store, as: n}
            - *booted
            - *survived
