"""Planning a real search: from a georeferenced probability map to mission files.

The modules, from the top layer down:

- `cli`, `report`, `scenario_options`, `planning`: `search-plan`; `plan_search` and `score_routes`.
- `planners`: route optimization. `inputs`: users' files and options, validated.
- `plan`, `briefing`, `export`: the result and the files that it writes.
- `flights`, `incursions`: routes made into checked flights; flown tracks checked against zones.
- `records`: the data that those files are made from.
- `scoring`: the probability of success (POS) of any tracks.
- `flight_model`, `separation`: what the drones can fly, alone and together.
- `dynamics`, `terrain`, `height_profile`, `visibility_graph`, `polylines`: their parts.

Units are metres, seconds and degrees. A *point* is (x, y) in metres east and north of the launch,
and a *position* is (latitude, longitude). A *route* is a polyline that starts at the launch, and a
*track* is a route with a time at each point, as rows of (x, y, seconds). A *flight* is one drone's
route in one sortie, from its own pad and with heights.
"""
