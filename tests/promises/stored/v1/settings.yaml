linkGbps:
  withinNode: 80.0
  withinRack: 25.0
  withinZone: 10.0
  betweenZones: 2.0
gpuSpeeds:
  t4: 0.3
leastGain: 0.2
floorCap: 1.0
floorCapByNamespace:
  lab: 0.8
holdS: 30.0
gangTimeoutS: 120.0
reserveAfterS: 600.0
loadExpiryS: 180.0
