// Plays the replays on a canvas. `build_player_data` in replays.py produces the input.
"use strict";
(() => {
  const INITIAL_TIME_S = 20;
  const MARKER_RADIUS_M = 3.5;
  const MARKER_WIDTH_M = 0.6;

  const getElement = (id) => document.getElementById(id);
  const { replays, backgrounds, collisionMarker } = JSON.parse(getElement("player-data").textContent);
  const canvas = getElement("canvas");
  const context = canvas.getContext("2d");
  const playButton = getElement("play-button");
  const replaySelect = getElement("replay-select");
  const timeSlider = getElement("time-slider");

  let replay;
  let timeS = 0;
  let previousTimestampMs = null;
  let animationId = null; // null while paused.

  for (const background of backgrounds) {
    background.image = Object.assign(new Image(), { onload: drawFrame, src: background.imageUrl });
  }

  // Return [x, y, heading] at timeS, or null if the vehicle is not on the road then.
  // Each row of `track` is [time in seconds, x, y, heading in degrees].
  function interpolatePose(track) {
    const nextIndex = track.findIndex(([rowTimeS]) => rowTimeS >= timeS);
    if (nextIndex < 0 || timeS < track[0][0]) return null;
    const [t0, x0, y0, heading0] = track[Math.max(nextIndex - 1, 0)];
    const [t1, x1, y1, heading1] = track[nextIndex];
    const fraction = (timeS - t0) / (t1 - t0 || 1);
    const headingChange = ((heading1 - heading0 + 540) % 360) - 180; // Wrapped to [-180, 180).
    return [x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0), heading0 + fraction * headingChange];
  }

  function drawVehicle({ size: [length, width], colour }, [x, y, headingDeg]) {
    context.save();
    context.translate(x, y);
    context.rotate((headingDeg * Math.PI) / 180);
    context.fillStyle = colour;
    context.fillRect(-length / 2, -width / 2, length, width);
    context.fillStyle = "#0006"; // A windscreen, which shows the direction of travel.
    context.fillRect(length / 2 - 1.7, -0.4 * width, 0.6, 0.8 * width);
    context.restore();
  }

  function drawCollisionMarker(x, y) {
    context.beginPath();
    context.arc(x, y, MARKER_RADIUS_M, 0, 2 * Math.PI);
    context.strokeStyle = collisionMarker.colour;
    context.lineWidth = MARKER_WIDTH_M;
    context.stroke();
  }

  function drawFrame() {
    const { image, centre, halfExtentM } = backgrounds[replay.backgroundIndex];
    const sizePx = image.naturalWidth;
    if (!sizePx) return; // Still loading. Its onload handler calls this function again.
    canvas.width = canvas.height = sizePx; // This also clears the canvas and resets its transform.
    context.drawImage(image, 0, 0);
    // Switch to world coordinates: metres, with the y axis pointing up.
    const scale = sizePx / (2 * halfExtentM);
    context.setTransform(scale, 0, 0, -scale, sizePx / 2 - scale * centre[0], sizePx / 2 + scale * centre[1]);
    for (const vehicle of replay.vehicles) {
      const pose = interpolatePose(vehicle.track);
      if (pose) drawVehicle(vehicle, pose);
      const [endS, x, y] = vehicle.track.at(-1);
      if (vehicle.collided && timeS >= endS && timeS <= endS + collisionMarker.durationS) {
        drawCollisionMarker(x, y);
      }
    }
  }

  function setTime(requestedS) {
    timeS = Math.min(Math.max(requestedS, 0), replay.durationS);
    timeSlider.value = timeS;
    getElement("clock").textContent = `${timeS.toFixed(1)} s of ${replay.durationS.toFixed(0)}`;
    drawFrame();
  }

  function advanceAnimation(timestampMs) {
    const elapsedS = (timestampMs - (previousTimestampMs ?? timestampMs)) / 1000;
    previousTimestampMs = timestampMs;
    setTime(timeS + elapsedS * getElement("speed-select").value);
    if (timeS < replay.durationS) animationId = requestAnimationFrame(advanceAnimation);
    else setPlaying(false);
  }

  function setPlaying(isPlaying) {
    cancelAnimationFrame(animationId);
    if (isPlaying && timeS >= replay.durationS) setTime(0);
    animationId = isPlaying ? requestAnimationFrame(advanceAnimation) : null;
    previousTimestampMs = null;
    playButton.textContent = isPlaying ? "Pause" : "Play";
  }

  function createLegendItem([label, colour]) {
    const swatch = document.createElement("span");
    swatch.style.background = colour;
    const item = document.createElement("li");
    item.append(swatch, label);
    return item;
  }

  function createSeekButton(targetS) {
    const button = document.createElement("button");
    button.textContent = `${targetS.toFixed(1)} s`;
    button.onclick = () => setTime(targetS);
    return button;
  }

  function selectReplay(index) {
    replay = replays[index];
    timeSlider.max = replay.durationS;
    getElement("legend").replaceChildren(...replay.legend.map(createLegendItem));
    const collisionTimesS = replay.vehicles
      .filter((vehicle) => vehicle.collided)
      .map((vehicle) => vehicle.track.at(-1)[0]);
    const buttons = [...new Set(collisionTimesS)].sort((a, b) => a - b).map(createSeekButton);
    const caption = buttons.length ? "Collisions, circled in red: " : "No collisions.";
    getElement("collisions").replaceChildren(caption, ...buttons);
    setTime(timeS || Math.min(INITIAL_TIME_S, replay.durationS / 2));
  }

  playButton.onclick = () => setPlaying(animationId === null);
  timeSlider.oninput = () => setTime(Number(timeSlider.value));
  replaySelect.onchange = () => selectReplay(replaySelect.selectedIndex);
  selectReplay(replaySelect.selectedIndex);
})();
