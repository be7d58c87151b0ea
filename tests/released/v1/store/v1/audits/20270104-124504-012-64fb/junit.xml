<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="1" failures="0" errors="0" skipped="0">
  <testsuite tests="1" failures="0" errors="0" skipped="0" name="leakgauge" time="44.0">
    <testcase classname="shapes.safetensors" name="overall">
      <system-out>The verdict is medium. The limit is high. A leak was detected. Exposure is 45%, on a scale from no information (0%) to real images (100%). The strongest of 2 attacks was fv. Membership on its own: inconclusive.</system-out>
    </testcase>
  </testsuite>
</testsuites>
